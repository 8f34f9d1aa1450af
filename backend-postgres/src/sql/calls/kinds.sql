SELECT * FROM {schema}.ready_kinds($1)
