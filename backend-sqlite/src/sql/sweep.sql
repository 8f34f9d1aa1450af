-- The first queues that have ready jobs, and those with scheduled ones and their first due times.
-- It hops through each index from one queue to the next.
WITH RECURSIVE ready (name) AS (
    SELECT (SELECT min(queue) FROM winddown_jobs INDEXED BY winddown_ready WHERE state = 'ready')
    UNION ALL
    SELECT (SELECT min(queue) FROM winddown_jobs INDEXED BY winddown_ready WHERE state = 'ready' AND queue > name)
    FROM ready WHERE name IS NOT NULL
), scheduled (name) AS (
    SELECT (SELECT min(queue) FROM winddown_jobs INDEXED BY winddown_scheduled WHERE state = 'scheduled')
    UNION ALL
    SELECT (SELECT min(queue) FROM winddown_jobs INDEXED BY winddown_scheduled
            WHERE state = 'scheduled' AND queue > name)
    FROM scheduled WHERE name IS NOT NULL
)
SELECT name, 0 FROM ready WHERE name IS NOT NULL
UNION ALL
SELECT name, (SELECT min(due_at) FROM winddown_jobs INDEXED BY winddown_scheduled
              WHERE state = 'scheduled' AND queue = name)
FROM scheduled WHERE name IS NOT NULL
LIMIT ?1
