-- The first suspect of one kind, of the next tenant that has one.
SELECT tenant, ~priority, due_at, seq FROM winddown_jobs INDEXED BY winddown_ready
WHERE state = 'ready' AND queue = ?1 AND kind = ?2 AND suspect = 1 AND tenant > CAST(?3 AS TEXT)
ORDER BY tenant, priority DESC, due_at, seq
