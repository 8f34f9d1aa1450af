SELECT id FROM winddown_jobs INDEXED BY winddown_ready WHERE state = 'ready' AND length(id) = 16
UNION ALL
SELECT id FROM winddown_jobs INDEXED BY winddown_scheduled
WHERE state = 'scheduled' AND length(id) = 16
LIMIT ?1
