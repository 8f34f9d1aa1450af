SELECT job, NULL,
       NOT EXISTS (SELECT 1 FROM winddown_jobs WHERE seq = l.job AND args = '"winddown_long_args"')
FROM winddown_long_args l INDEXED BY winddown_long_jobs
WHERE job >= coalesce(?1, -1 << 63)
ORDER BY job
