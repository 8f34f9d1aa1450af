SELECT id, id,
       CASE WHEN state = 'running' OR worker IS NOT NULL
       THEN NOT EXISTS (SELECT 1 FROM winddown_workers WHERE id = j.worker) END
FROM winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1
WHERE id >= coalesce(?1, '')
ORDER BY id
