UPDATE winddown_jobs INDEXED BY winddown_ready
SET state = 'running', worker = ?1, exchange = ?2, claimed_at = ?3
WHERE state = 'ready' AND queue = ?4 AND kind = ?5 AND suspect = 0 AND tenant IS NULL
  AND priority = ?6 AND due_at < ?7
