SELECT name, NULL,
       concurrency NOT BETWEEN 1 AND 4294967295 OR (rate_jobs IS NULL) <> (rate_period IS NULL)
       OR rate_jobs NOT BETWEEN 1 AND 4294967295 OR rate_period < 1
       OR tenant_concurrency NOT BETWEEN 1 AND 4294967295
       OR (tenant_rate_jobs IS NULL) <> (tenant_rate_period IS NULL)
       OR tenant_rate_jobs NOT BETWEEN 1 AND 4294967295 OR tenant_rate_period < 1
       OR weight NOT BETWEEN 1 AND 1000
FROM winddown_queue_settings
WHERE name >= coalesce(CAST(?1 AS TEXT), '')
ORDER BY name
