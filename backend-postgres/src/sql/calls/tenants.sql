SELECT * FROM {schema}.read_tenants($1, $2, $3)
