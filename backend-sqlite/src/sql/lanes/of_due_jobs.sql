-- The lanes of the tenants' jobs among those that are next to be made ready.
SELECT tenant, priority, kind FROM (
    SELECT tenant, priority, kind FROM winddown_jobs INDEXED BY winddown_scheduled
    WHERE state = 'scheduled' AND queue = ?1 AND due_at <= ?2
    ORDER BY due_at, seq
    LIMIT 1000
)
WHERE tenant IS NOT NULL
