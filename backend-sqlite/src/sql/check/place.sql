SELECT seq, id,
       place IS NOT NULL AND (state <> 'waiting' OR key IS NULL)
FROM winddown_jobs j
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
