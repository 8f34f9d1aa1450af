SELECT job, NULL, NOT EXISTS (SELECT 1 FROM winddown_jobs WHERE seq = job)
FROM winddown_journal
WHERE job >= coalesce(?1, -1 << 63)
ORDER BY job
