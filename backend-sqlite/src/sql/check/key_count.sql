SELECT name, NULL, in_progress < 1 OR in_progress <> (
           SELECT count(*) FROM winddown_jobs INDEXED BY winddown_by_key
           WHERE key = k.name AND (worker IS NOT NULL OR state IN ('scheduled', 'ready', 'running'))
       )
FROM winddown_keys k
WHERE name >= coalesce(CAST(?1 AS TEXT), '')
ORDER BY name
