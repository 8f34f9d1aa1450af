SELECT id FROM winddown_jobs INDEXED BY winddown_ready WHERE state = 'ready'
UNION ALL
SELECT id FROM winddown_jobs INDEXED BY winddown_scheduled WHERE state = 'scheduled'
LIMIT ?1
