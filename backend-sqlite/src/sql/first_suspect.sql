-- The first suspect of one kind, of the first tenant that has one.
SELECT coalesce(tenant, ''), ~priority, due_at, seq FROM winddown_jobs INDEXED BY winddown_ready
WHERE state = 'ready' AND queue = ?1 AND kind = ?2 AND suspect = 1
ORDER BY tenant, priority DESC, due_at, seq
