SELECT opens_at FROM winddown_lanes l INDEXED BY winddown_closed
WHERE queue = ?1 AND opens_at < 9223372036854775807 AND (
    SELECT 1 FROM winddown_jobs INDEXED BY winddown_ready
    WHERE state = 'ready' AND queue = l.queue AND kind = l.kind AND suspect = 0
      AND tenant IS nullif(l.tenant, '') AND priority = l.priority
) IS NOT NULL
ORDER BY opens_at
