SELECT key, holder, length(holder) <> 16 OR expires_at IS NULL AND NOT EXISTS (
           SELECT 1 FROM winddown_jobs
           WHERE id = u.holder AND unique_key = u.key
             AND (worker IS NOT NULL OR state NOT IN ('completed', 'failed', 'cancelled'))
       )
FROM winddown_unique_keys u
WHERE key >= coalesce(CAST(?1 AS TEXT), '')
ORDER BY key
