UPDATE winddown_queue_settings SET rate_jobs = ?2, rate_period = ?3
WHERE name = ?1 AND (rate_jobs, rate_period) IS NOT (?2, ?3)
