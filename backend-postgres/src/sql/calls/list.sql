SELECT next, state, {job_columns}
FROM (SELECT next, (job).* FROM {schema}.list($1, $2, $3, $4, $5, $6)) AS page
