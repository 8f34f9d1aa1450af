SELECT {synchronous} FROM {schema}.configure_tenant($1, $2, $3, $4, $5)
