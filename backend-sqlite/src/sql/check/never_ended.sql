SELECT seq, id,
       state IN ('completed', 'failed', 'cancelled') AND expires_at IS NULL AND worker IS NULL
FROM winddown_jobs j
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
