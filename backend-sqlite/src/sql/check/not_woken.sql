SELECT job, job,
       CASE WHEN m.count < (SELECT max(position) FROM winddown_messages INDEXED BY winddown_positions
                            WHERE job = m.job AND name = m.name)
       THEN EXISTS (SELECT 1 FROM winddown_jobs
                    WHERE id = m.job AND state IN ('scheduled', 'ready') AND worker IS NULL)
           AND job NOT IN (SELECT caller FROM winddown_unblocks WHERE caller IS NOT NULL) END
FROM winddown_marks m
WHERE job >= coalesce(?1, '')
ORDER BY job
