SELECT {schema}.send_hints($1, $2, $3)
