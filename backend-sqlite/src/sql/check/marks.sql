SELECT job, job, NOT EXISTS (
           SELECT 1 FROM winddown_jobs
           WHERE id = m.job AND (worker IS NOT NULL OR state IN ('scheduled', 'ready', 'running'))
       )
FROM winddown_marks m
WHERE job >= coalesce(?1, '')
ORDER BY job
