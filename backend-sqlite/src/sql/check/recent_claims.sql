SELECT queue, NULL, claims NOT BETWEEN 1 AND 4294967295 OR NOT EXISTS (
           SELECT 1 FROM winddown_queue_settings
           WHERE name = queue AND (rate_jobs IS NOT NULL OR EXISTS (
               SELECT 1 FROM winddown_queue_settings
               WHERE name = substr(queue, 1, instr(queue, char(10)) - 1)
                 AND tenant_rate_jobs IS NOT NULL
           ))
       )
FROM winddown_recent_claims
WHERE queue >= coalesce(CAST(?1 AS TEXT), '')
ORDER BY queue
