UPDATE winddown_jobs INDEXED BY winddown_scheduled SET state = 'ready'
WHERE state = 'scheduled' AND queue = ?1 AND due_at < ?2
