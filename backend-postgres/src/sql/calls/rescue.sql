SELECT * FROM {schema}.begin_rescue($1, $2, $3, $4)
