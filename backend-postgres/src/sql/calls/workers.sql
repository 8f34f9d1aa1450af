SELECT id, name, queues, kinds, details, lease, joined_at, expires_at - lease AS renewed_at, phase,
    {schema}.jobs_held(id) AS jobs,
    EXISTS (SELECT FROM {schema}.stop_requests WHERE worker = id) AS stop_requested
FROM {schema}.workers WHERE NOT gone
