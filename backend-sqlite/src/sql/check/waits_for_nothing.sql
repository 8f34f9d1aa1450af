SELECT seq, id,
       CASE WHEN state = 'waiting' AND place IS NULL AND worker IS NULL
       THEN NOT EXISTS (
           SELECT 1 FROM winddown_dependencies INDEXED BY winddown_awaited
           WHERE dependant = j.id AND retries IS NOT NULL
       ) END
FROM winddown_jobs j
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
