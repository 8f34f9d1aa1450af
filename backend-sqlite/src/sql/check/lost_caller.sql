SELECT child, child, CASE
       WHEN retries IS NULL THEN 0
       WHEN EXISTS (
           SELECT 1 FROM winddown_jobs
           WHERE id = c.caller AND retries = c.retries
             AND (worker IS NOT NULL OR state NOT IN ('completed', 'failed', 'cancelled'))
       ) THEN 0
       WHEN (caller, retries) IN (SELECT caller, retries FROM winddown_unblocks) THEN 0
       ELSE 1 END
FROM winddown_children c
WHERE child >= coalesce(?1, '')
ORDER BY child
