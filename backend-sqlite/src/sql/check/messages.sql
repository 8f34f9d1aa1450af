SELECT job, NULL, NOT EXISTS (SELECT 1 FROM winddown_jobs WHERE id = m.job)
           AND NOT EXISTS (SELECT 1 FROM winddown_old_mailboxes WHERE job = m.job)
FROM winddown_messages m INDEXED BY winddown_positions
WHERE job >= coalesce(?1, '')
ORDER BY job
