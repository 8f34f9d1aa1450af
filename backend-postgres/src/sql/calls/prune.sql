SELECT * FROM {schema}.prune_jobs($1)
