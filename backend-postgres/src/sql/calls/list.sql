SELECT next, (job).* FROM {schema}.list_jobs($1, $2, $3, $4, $5, $6)
