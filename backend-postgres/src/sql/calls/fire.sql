SELECT *, {synchronous} FROM {schema}.fire({new_jobs}, $30, $31, $32, $33, $34)
