-- The highest priority up to ?3 of the ready jobs of one kind that have no tenant.
SELECT priority FROM winddown_jobs INDEXED BY winddown_ready
WHERE state = 'ready' AND queue = ?1 AND kind = ?2 AND suspect = 0 AND tenant IS NULL
  AND priority <= ?3
ORDER BY priority DESC
