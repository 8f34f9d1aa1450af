DELETE FROM winddown_queue_settings
WHERE name = CAST(?1 AS TEXT) AND NOT paused AND concurrency IS NULL AND rate_jobs IS NULL
  AND tenant_concurrency IS NULL AND tenant_rate_jobs IS NULL AND weight IS NULL
  AND held_until IS NULL AND claims = 0
