SELECT * FROM {schema}.settle_orphans({settlements})
