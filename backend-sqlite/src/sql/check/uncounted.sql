SELECT seq, id,
       CASE WHEN key IS NOT NULL
           AND (worker IS NOT NULL OR state IN ('scheduled', 'ready', 'running'))
       THEN NOT EXISTS (SELECT 1 FROM winddown_keys WHERE name = j.key) END
FROM winddown_jobs j
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
