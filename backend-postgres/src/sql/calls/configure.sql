SELECT FROM {schema}.configure($1, $2, $3, $4)
