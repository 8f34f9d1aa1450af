-- The index's condition is repeated, since SQLite cannot otherwise tell that it holds.
SELECT id FROM winddown_jobs INDEXED BY winddown_by_state
WHERE id < ?1 AND state = ?3 AND (state = 'waiting' OR state = 'failed' OR state = 'cancelled')
  AND length(id) = 16
ORDER BY id DESC
LIMIT ?2
