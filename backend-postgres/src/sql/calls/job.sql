SELECT * FROM {schema}.read_job($1)
