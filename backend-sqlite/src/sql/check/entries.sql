SELECT seq, id,
       entries < coalesce((SELECT max(number) FROM winddown_journal WHERE job = j.seq), 0)
FROM winddown_jobs j
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
