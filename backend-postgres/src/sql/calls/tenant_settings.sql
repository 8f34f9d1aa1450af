SELECT tenant AS name, least(greatest(weight, 1), 1000) AS weight, paused,
    CASE WHEN held_until > {schema}.now_ms() THEN held_until END AS held_until,
    concurrency, rate_jobs, rate_period, 0::bigint AS backlog, 0::bigint AS running
FROM {schema}.tenant_settings WHERE queue = $1 AND tenant = $2
