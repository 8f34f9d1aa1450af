SELECT *, (SELECT $5 AND {schema}.is_behind()) AS behind FROM {schema}.read_tenants($1, $2, $3, $4)
