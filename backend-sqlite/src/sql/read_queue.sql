SELECT paused, concurrency, rate_jobs, rate_ms, claimed FROM winddown_queues WHERE name = ?1
