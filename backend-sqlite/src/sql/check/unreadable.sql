-- These are only the jobs to read. What is wrong with one, if anything, shows in that.
SELECT seq, id,
       state NOT IN ('completed', 'failed', 'cancelled') AND length(id) = 16
FROM winddown_jobs j
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
