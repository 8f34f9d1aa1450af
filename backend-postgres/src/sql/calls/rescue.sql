SELECT * FROM {schema}.rescue($1, $2)
