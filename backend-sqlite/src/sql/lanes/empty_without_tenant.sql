SELECT seq FROM winddown_lanes l INDEXED BY winddown_lanes_without_tenant
WHERE tenant = '' AND NOT EXISTS (
    SELECT 1 FROM winddown_jobs INDEXED BY winddown_ready
    WHERE state = 'ready' AND queue = l.queue AND kind = l.kind AND suspect = 0
      AND tenant IS nullif(l.tenant, '') AND priority = l.priority
)
LIMIT ?1
