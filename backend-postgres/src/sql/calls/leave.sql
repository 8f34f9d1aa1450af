SELECT * FROM {schema}.leave($1, $2)
