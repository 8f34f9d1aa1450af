SELECT id, id,
       state IN ('completed', 'failed', 'cancelled') AND expires_at IS NULL AND worker IS NULL
FROM winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1
WHERE id >= coalesce(?1, '')
ORDER BY id
