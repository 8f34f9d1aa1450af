-- The ready jobs of one kind that have no tenant, as keys that sort in the order of claiming.
SELECT ~priority, due_at, seq FROM winddown_jobs INDEXED BY winddown_ready
WHERE state = 'ready' AND queue = ?1 AND kind = ?2 AND suspect = 0 AND tenant IS NULL
ORDER BY priority DESC, due_at, seq
