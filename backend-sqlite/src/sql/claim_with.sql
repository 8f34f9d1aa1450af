UPDATE winddown_jobs INDEXED BY winddown_ready
SET state = 'running', worker = ?1, exchange = ?2, claimed_at = ?3
WHERE state = 'ready' AND queue = ?4 AND kind = ?5 AND suspect = ?6 AND tenant IS nullif(?7, '')
  AND priority = ?8 AND due_at = ?9 AND seq <= ?10
