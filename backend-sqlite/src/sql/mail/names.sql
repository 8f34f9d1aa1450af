-- Hops through the index from one name to the next.
WITH RECURSIVE names (found) AS (
    SELECT (SELECT name FROM winddown_messages INDEXED BY winddown_positions
            WHERE job = ?1 ORDER BY name LIMIT 1)
    UNION ALL
    SELECT (SELECT name FROM winddown_messages INDEXED BY winddown_positions
            WHERE job = ?1 AND name > found ORDER BY name LIMIT 1)
    FROM names WHERE found IS NOT NULL
)
SELECT found FROM names WHERE found IS NOT NULL
