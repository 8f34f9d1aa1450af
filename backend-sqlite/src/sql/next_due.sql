SELECT min(due_at) FROM winddown_jobs INDEXED BY winddown_scheduled
WHERE state = 'scheduled' AND queue = ?1
