SELECT *, {synchronous} FROM {schema}.check_step($1::text::text[], $2, $3)
