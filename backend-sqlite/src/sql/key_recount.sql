INSERT INTO winddown_keys (name, in_progress)
SELECT CAST(?1 AS TEXT), count(*) FROM winddown_jobs INDEXED BY winddown_by_key
WHERE key = CAST(?1 AS TEXT) AND (worker IS NOT NULL OR state IN ('scheduled', 'ready', 'running'))
HAVING count(*) > 0
