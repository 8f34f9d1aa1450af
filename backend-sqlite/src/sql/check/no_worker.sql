SELECT seq, id,
       CASE WHEN state = 'running' OR worker IS NOT NULL
       THEN NOT EXISTS (SELECT 1 FROM winddown_workers WHERE id = j.worker) END
FROM winddown_jobs j
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
