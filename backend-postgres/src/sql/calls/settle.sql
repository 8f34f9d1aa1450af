SELECT * FROM {schema}.settle({settlements})
