UPDATE {schema}.workers SET details = $2 WHERE id = $1
