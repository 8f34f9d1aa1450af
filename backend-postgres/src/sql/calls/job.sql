SELECT {schema}.reads_as(state, due_at, {schema}.now_ms()) AS state, {job_columns}
FROM {schema}.find_job($1)
