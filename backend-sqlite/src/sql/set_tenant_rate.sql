UPDATE winddown_queue_settings SET tenant_rate_jobs = ?2, tenant_rate_period = ?3
WHERE name = ?1 AND (tenant_rate_jobs, tenant_rate_period) IS NOT (?2, ?3)
