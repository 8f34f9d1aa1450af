DELETE FROM winddown_lanes AS l
WHERE seq = ?1 AND NOT EXISTS (
    SELECT 1 FROM winddown_jobs INDEXED BY winddown_ready
    WHERE state = 'ready' AND queue = l.queue AND kind = l.kind AND suspect = 0
      AND tenant IS nullif(l.tenant, '') AND priority = l.priority
)
