DELETE FROM winddown_queues
WHERE name = ?1 AND NOT paused AND concurrency IS NULL AND rate_jobs IS NULL
