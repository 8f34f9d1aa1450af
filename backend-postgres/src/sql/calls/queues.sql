WITH named AS (
    SELECT unnest($1::text[]) AS name
    UNION SELECT name FROM {schema}.queue_settings WHERE cardinality($1) = 0
    UNION SELECT name FROM {schema}.queues_with_jobs() WHERE cardinality($1) = 0
)
SELECT named.name, coalesce(paused, false) AS paused, concurrency, rate_jobs, rate_period, oldest_ready,
    tenant_concurrency, tenant_rate_jobs, tenant_rate_period, false AS behind
FROM named CROSS JOIN {schema}.oldest_ready(named.name)
    LEFT JOIN {schema}.queue_settings AS settings ON settings.name = named.name
WHERE settings.name IS NOT NULL OR oldest_ready IS NOT NULL
UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, true WHERE $2 AND {schema}.is_behind()
