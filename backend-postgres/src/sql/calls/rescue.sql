SELECT * FROM {schema}.find_orphans($1, $2)
