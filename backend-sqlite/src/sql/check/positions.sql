SELECT job, job, position - 1 <> coalesce((
           SELECT max(position) FROM winddown_messages INDEXED BY winddown_positions
           WHERE job = m.job AND name = m.name AND position < m.position
       ), 0) AND EXISTS (SELECT 1 FROM winddown_jobs WHERE id = m.job AND has_mailbox)
           OR EXISTS (SELECT 1 FROM winddown_messages INDEXED BY winddown_positions
                      WHERE job = m.job AND name = m.name AND position = m.position
                        AND +number <> m.number)
FROM winddown_messages m INDEXED BY winddown_positions
WHERE job >= coalesce(?1, '')
ORDER BY job
