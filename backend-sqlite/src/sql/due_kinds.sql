SELECT kind FROM winddown_jobs INDEXED BY winddown_scheduled
WHERE state = 'scheduled' AND queue = ?1 AND due_at <= ?3
LIMIT ?2
