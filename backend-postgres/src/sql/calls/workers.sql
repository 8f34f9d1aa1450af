-- The arrays are made anew, since the driver cannot read one with a null or with other bounds.
SELECT id, name, lease, joined_at, expires_at, {schema}.now_ms() AS present, phase,
    coalesce((SELECT details FROM {schema}.descriptions WHERE worker = id), details) AS details,
    array_remove(ARRAY(SELECT unnest(queues)), NULL) AS queues,
    array_remove(ARRAY(SELECT unnest(kinds)), NULL) AS kinds,
    {schema}.jobs_held(id) AS jobs, stop, stop_at, quiet, quiet_requests
FROM {schema}.workers LEFT JOIN {schema}.stop_requests ON worker = id WHERE NOT gone
