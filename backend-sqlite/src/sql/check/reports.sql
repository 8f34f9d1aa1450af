SELECT job, job, CASE WHEN reporter IS NOT NULL OR state IS NOT NULL
       THEN length(reporter) IS NOT 16
           OR coalesce(state, '') NOT IN ('completed', 'failed', 'cancelled') END
FROM winddown_messages m INDEXED BY winddown_positions
WHERE job >= coalesce(?1, '')
ORDER BY job
