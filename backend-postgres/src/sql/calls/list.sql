SELECT next, (job).*, (SELECT $8 AND {schema}.is_behind()) AS behind
FROM {schema}.list_jobs($1, $2, $3, $4, $5, $6, $7)
