-- Only the first job of each lane is named.
SELECT id, id,
       CASE WHEN state = 'ready' AND tenant <> '' AND suspect = 0 AND NOT EXISTS (
           SELECT 1 FROM winddown_lanes INDEXED BY winddown_tenant_lanes
           WHERE queue = j.queue AND tenant = j.tenant AND priority = j.priority AND kind = j.kind
       ) THEN seq = (
           SELECT seq FROM winddown_jobs INDEXED BY winddown_ready
           WHERE state = 'ready' AND queue = j.queue AND kind = j.kind AND suspect = 0
             AND tenant = j.tenant AND priority = j.priority
           ORDER BY due_at, seq
           LIMIT 1
       ) END
FROM winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1
WHERE id >= coalesce(?1, '')
ORDER BY id
