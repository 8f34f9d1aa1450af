SELECT id, id,
       state IN ('waiting', 'scheduled', 'ready', 'running')
       AND (finished_at IS NOT NULL OR expires_at IS NOT NULL OR pinned)
FROM winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1
WHERE id >= coalesce(?1, '')
ORDER BY id
