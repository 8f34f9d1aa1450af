SELECT * FROM {schema}.audit($1, $2)
