SELECT min(?3, coalesce(sum((
           SELECT count(*) FROM (
               SELECT 1 FROM winddown_jobs INDEXED BY winddown_ready
               WHERE state = 'ready' AND queue = ?1 AND kind = l.kind AND suspect = 0 AND tenant = ?2
                 AND priority = l.priority
               LIMIT ?3
           )
       )), 0) + (
           SELECT count(*) FROM (
               SELECT 1 FROM winddown_jobs INDEXED BY winddown_outside_lanes
               WHERE queue = ?1 AND tenant = ?2
                 AND (state = 'waiting' OR state = 'scheduled' OR state = 'ready' AND suspect)
               LIMIT ?3
           )
       ))
FROM winddown_lanes l INDEXED BY winddown_tenant_lanes
WHERE queue = ?1 AND tenant = ?2
