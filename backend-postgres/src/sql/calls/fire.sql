SELECT *, {synchronous} FROM {schema}.fire({new_jobs}, $16, $17, $18, $19)
