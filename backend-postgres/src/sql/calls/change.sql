SELECT *, {synchronous} FROM {schema}.change_jobs($1, $2, $3, $4, $5)
