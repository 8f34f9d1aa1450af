SELECT coalesce(sum((
    SELECT count(*) FROM winddown_jobs INDEXED BY winddown_held
    WHERE worker = w.id AND queue = ?1 AND tenant IS nullif(?2, '')
)), 0)
FROM winddown_workers w
