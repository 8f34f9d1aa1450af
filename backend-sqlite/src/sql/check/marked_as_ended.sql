SELECT seq, id,
       state IN ('waiting', 'scheduled', 'ready', 'running')
       AND (finished_at IS NOT NULL OR expires_at IS NOT NULL OR pinned)
FROM winddown_jobs j
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
