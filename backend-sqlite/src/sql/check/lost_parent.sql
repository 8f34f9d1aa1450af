SELECT dependant, dependant, CASE
       WHEN retries IS NULL THEN 0
       WHEN EXISTS (
           SELECT 1 FROM winddown_jobs
           WHERE id = d.parent AND retries = d.retries
             AND (worker IS NOT NULL OR state NOT IN ('completed', 'failed', 'cancelled'))
       ) THEN 0
       WHEN (parent, retries) IN (SELECT parent, retries FROM winddown_unblocks) THEN 0
       ELSE (SELECT state = 'waiting' AND place IS NULL FROM winddown_jobs WHERE id = d.dependant) END
FROM winddown_dependencies d
WHERE dependant >= coalesce(?1, '')
ORDER BY dependant
