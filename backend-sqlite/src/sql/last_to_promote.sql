SELECT due_at, seq FROM winddown_jobs INDEXED BY winddown_scheduled
WHERE state = 'scheduled' AND queue = ?1 AND due_at <= ?2
ORDER BY due_at, seq
LIMIT 1 OFFSET 999
