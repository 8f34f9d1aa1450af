-- The first in the key's line, if its own limit lets it through or it is not waiting at all.
SELECT seq, due_at, created_at, state = 'waiting', tenant IS NOT NULL FROM (
    SELECT seq, due_at, created_at, state, key_limit, tenant
    FROM winddown_jobs INDEXED BY winddown_line
    WHERE key = ?1 AND place IS NOT NULL
    ORDER BY place
    LIMIT 1
)
WHERE state <> 'waiting' OR max(1, coalesce(key_limit, 1))
    > coalesce((SELECT in_progress FROM winddown_keys WHERE name = ?1), 0)
