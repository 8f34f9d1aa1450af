SELECT id, id,
       CASE WHEN key IS NOT NULL
           AND (worker IS NOT NULL OR state IN ('scheduled', 'ready', 'running'))
       THEN NOT EXISTS (SELECT 1 FROM winddown_keys WHERE name = j.key) END
FROM winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1
WHERE id >= coalesce(?1, '')
ORDER BY id
