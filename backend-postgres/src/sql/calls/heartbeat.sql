SELECT * FROM {schema}.heartbeat($1, $2)
