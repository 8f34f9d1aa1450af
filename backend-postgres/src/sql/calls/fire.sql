SELECT *, {synchronous} FROM {schema}.fire({new_jobs}, $21, $22, $23, $24)
