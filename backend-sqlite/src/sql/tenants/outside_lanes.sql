-- Hops through the index from one tenant to the next.
WITH RECURSIVE tenants (name) AS (
    SELECT (SELECT tenant FROM winddown_jobs INDEXED BY winddown_outside_lanes
            WHERE queue = ?1 AND tenant >= ?2
              AND (state = 'waiting' OR state = 'scheduled' OR state = 'ready' AND suspect)
            ORDER BY tenant LIMIT 1)
    UNION ALL
    SELECT (SELECT tenant FROM winddown_jobs INDEXED BY winddown_outside_lanes
            WHERE queue = ?1 AND tenant > name
              AND (state = 'waiting' OR state = 'scheduled' OR state = 'ready' AND suspect)
            ORDER BY tenant LIMIT 1)
    FROM tenants WHERE name IS NOT NULL
)
SELECT name FROM tenants WHERE name <> ''
