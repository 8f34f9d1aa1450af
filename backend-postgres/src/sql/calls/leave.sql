SELECT * FROM {schema}.leave_store($1, $2)
