-- Removes the settings that are out of range.
UPDATE winddown_queue_settings
SET concurrency = iif(concurrency BETWEEN 1 AND 4294967295, concurrency, NULL),
    rate_jobs = iif(rate_jobs BETWEEN 1 AND 4294967295 AND rate_period > 0, rate_jobs, NULL),
    rate_period = iif(rate_jobs BETWEEN 1 AND 4294967295 AND rate_period > 0, rate_period, NULL),
    tenant_concurrency = iif(tenant_concurrency BETWEEN 1 AND 4294967295, tenant_concurrency, NULL),
    tenant_rate_jobs = iif(tenant_rate_jobs BETWEEN 1 AND 4294967295 AND tenant_rate_period > 0,
                           tenant_rate_jobs, NULL),
    tenant_rate_period = iif(tenant_rate_jobs BETWEEN 1 AND 4294967295 AND tenant_rate_period > 0,
                             tenant_rate_period, NULL),
    weight = iif(weight BETWEEN 1 AND 1000, weight, NULL)
WHERE name = CAST(?1 AS TEXT)
