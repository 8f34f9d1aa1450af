SELECT version, oldest_usable FROM {schema}.store_format
