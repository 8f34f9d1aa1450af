SELECT * FROM {schema}.prune($1)
