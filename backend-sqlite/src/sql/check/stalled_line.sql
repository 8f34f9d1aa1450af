SELECT id, id,
       CASE WHEN place IS NOT NULL
           AND max(1, coalesce(key_limit, 1))
               > coalesce((SELECT in_progress FROM winddown_keys WHERE name = j.key), 0)
           AND NOT EXISTS (SELECT 1 FROM winddown_unblocks WHERE key = j.key)
       THEN NOT EXISTS (
           SELECT 1 FROM winddown_jobs INDEXED BY winddown_line WHERE key = j.key AND place < j.place
       ) END
FROM winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1
WHERE id >= coalesce(?1, '')
ORDER BY id
