SELECT dependant, dependant, NOT EXISTS (
           SELECT 1 FROM winddown_jobs
           WHERE id = dependant
             AND (worker IS NOT NULL OR state NOT IN ('completed', 'failed', 'cancelled'))
       )
FROM winddown_dependencies
WHERE dependant >= coalesce(?1, '')
ORDER BY dependant
