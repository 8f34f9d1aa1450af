SELECT * FROM {schema}.cancel_late($1, $2)
