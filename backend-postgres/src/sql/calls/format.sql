SELECT * FROM {schema}.current_format()
