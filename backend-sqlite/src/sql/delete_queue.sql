DELETE FROM winddown_queue_settings
WHERE name = CAST(?1 AS TEXT) AND NOT paused AND concurrency IS NULL AND rate_jobs IS NULL
