-- The jobs whose time to start by has come, from a given one on.
SELECT start_by, seq, id FROM winddown_jobs INDEXED BY winddown_late
WHERE start_by BETWEEN ?1 AND ?3 AND (start_by > ?1 OR seq > ?2)
  AND (state = 'waiting' OR state = 'scheduled' OR state = 'ready')
  AND worker IS NULL AND length(id) = 16
ORDER BY start_by, seq
LIMIT ?4
