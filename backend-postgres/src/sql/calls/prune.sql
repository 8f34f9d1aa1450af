SELECT {schema}.prune($1)
