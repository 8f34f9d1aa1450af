SELECT paused, concurrency, rate_jobs, rate_period, claims
FROM winddown_queue_settings WHERE name = ?1
