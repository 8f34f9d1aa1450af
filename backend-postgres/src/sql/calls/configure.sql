SELECT {synchronous} FROM {schema}.configure($1, $2, $3, $4)
