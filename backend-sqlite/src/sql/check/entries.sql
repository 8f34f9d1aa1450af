SELECT id, id,
       entries < coalesce((SELECT max(number) FROM winddown_journal WHERE job = j.seq), 0)
FROM winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1
WHERE id >= coalesce(?1, '')
ORDER BY id
