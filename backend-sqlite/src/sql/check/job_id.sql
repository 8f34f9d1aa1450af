SELECT seq, id,
       length(id) <> 16
FROM winddown_jobs j
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
