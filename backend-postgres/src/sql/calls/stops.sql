SELECT text FROM {schema}.stops ORDER BY number DESC
