DELETE FROM winddown_queue_settings
WHERE name = ?1 AND NOT paused AND concurrency IS NULL AND rate_jobs IS NULL
