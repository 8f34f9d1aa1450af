SELECT name, coalesce(paused, false) AS paused, concurrency, rate_jobs, rate_period, oldest_ready
FROM {schema}.queue_settings FULL JOIN (
    SELECT name, min(oldest) AS oldest_ready FROM {schema}.queue_heads() GROUP BY name
) AS backlog USING (name)
