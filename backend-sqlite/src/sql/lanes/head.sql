SELECT due_at, seq FROM winddown_jobs INDEXED BY winddown_ready
WHERE state = 'ready' AND queue = ?1 AND kind = ?2 AND suspect = 0 AND tenant IS nullif(?3, '')
  AND priority = ?4
ORDER BY due_at, seq
