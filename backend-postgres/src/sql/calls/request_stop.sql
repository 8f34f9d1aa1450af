SELECT {schema}.ask_to_stop($1)
