SELECT * FROM {schema}.prune_jobs($1, $2)
