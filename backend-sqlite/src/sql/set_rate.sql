UPDATE winddown_queues SET rate_jobs = ?2, rate_ms = ?3, claimed = 0
WHERE name = ?1 AND (rate_jobs, rate_ms) IS NOT (?2, ?3)
