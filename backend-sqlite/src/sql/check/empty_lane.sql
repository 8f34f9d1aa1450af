-- An empty lane of the jobs with no tenant is left for a claim or a prune.
SELECT seq, NULL, tenant <> '' AND NOT EXISTS (
           SELECT 1 FROM winddown_jobs INDEXED BY winddown_ready
           WHERE state = 'ready' AND queue = l.queue AND kind = l.kind AND suspect = 0
             AND tenant IS nullif(l.tenant, '') AND priority = l.priority
       )
FROM winddown_lanes l INDEXED BY winddown_all_lanes
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
