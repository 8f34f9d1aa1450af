SELECT {synchronous} FROM {schema}.configure_queue($1, $2, $3, $4)
