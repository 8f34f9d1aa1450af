SELECT paused, concurrency, rate_jobs, rate_period, claims, tenant_concurrency, tenant_rate_jobs,
       tenant_rate_period, weight, held_until
FROM winddown_queue_settings WHERE name = ?1
