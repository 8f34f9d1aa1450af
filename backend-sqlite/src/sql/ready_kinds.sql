-- Hops through the index from one kind to the next.
WITH RECURSIVE kinds (name) AS (
    SELECT (SELECT kind FROM winddown_jobs INDEXED BY winddown_ready
            WHERE state = 'ready' AND queue = ?1 ORDER BY kind LIMIT 1)
    UNION ALL
    SELECT (SELECT kind FROM winddown_jobs INDEXED BY winddown_ready
            WHERE state = 'ready' AND queue = ?1 AND kind > name ORDER BY kind LIMIT 1)
    FROM kinds WHERE name IS NOT NULL
    LIMIT ?2
)
SELECT name FROM kinds WHERE name IS NOT NULL
