SELECT id FROM winddown_jobs INDEXED BY winddown_held
WHERE worker IS NOT NULL AND length(id) = 16
LIMIT ?1
