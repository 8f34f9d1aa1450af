SELECT {schema}.request_stop($1)
