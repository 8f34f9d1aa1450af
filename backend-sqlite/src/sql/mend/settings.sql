-- Removes the limits that are out of range.
UPDATE winddown_queue_settings
SET concurrency = iif(concurrency BETWEEN 1 AND 4294967295, concurrency, NULL),
    rate_jobs = iif(rate_jobs BETWEEN 1 AND 4294967295 AND rate_period > 0, rate_jobs, NULL),
    rate_period = iif(rate_jobs BETWEEN 1 AND 4294967295 AND rate_period > 0, rate_period, NULL)
WHERE name = CAST(?1 AS TEXT)
