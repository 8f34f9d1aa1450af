-- A holder that plain SQL has deleted or ended must not keep new jobs out.
SELECT holder FROM winddown_unique_keys
WHERE key = ?1 AND length(holder) = 16 AND (expires_at > ?2 OR expires_at IS NULL AND (
    SELECT worker IS NOT NULL OR state IN ('waiting', 'scheduled', 'ready', 'running')
    FROM winddown_jobs WHERE id = holder
))
