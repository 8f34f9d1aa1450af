-- The first in the key's line, if its own limit lets it through.
SELECT seq, due_at FROM (
    SELECT seq, due_at, key_limit FROM winddown_jobs INDEXED BY winddown_line
    WHERE key = ?1 AND place IS NOT NULL
    ORDER BY place
    LIMIT 1
)
WHERE key_limit > coalesce((SELECT in_progress FROM winddown_keys WHERE name = ?1), 0)
