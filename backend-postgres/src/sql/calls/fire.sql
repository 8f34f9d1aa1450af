SELECT *, {synchronous} FROM {schema}.fire({new_jobs}, $17, $18, $19, $20)
