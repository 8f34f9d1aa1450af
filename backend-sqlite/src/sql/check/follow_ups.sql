SELECT job, job, NOT EXISTS (SELECT 1 FROM winddown_jobs WHERE id = f.job AND has_follow_up)
FROM winddown_follow_ups f INDEXED BY sqlite_autoindex_winddown_follow_ups_1
WHERE job >= coalesce(?1, '')
ORDER BY job
