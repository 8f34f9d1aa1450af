SELECT *, {synchronous} FROM {schema}.change($1, $2, $3, $4, $5)
