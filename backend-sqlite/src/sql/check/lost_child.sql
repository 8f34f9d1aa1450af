SELECT child, child, NOT EXISTS (
           SELECT 1 FROM winddown_jobs
           WHERE id = c.child
             AND (worker IS NOT NULL OR state NOT IN ('completed', 'failed', 'cancelled'))
       )
FROM winddown_children c
WHERE child >= coalesce(?1, '')
ORDER BY child
