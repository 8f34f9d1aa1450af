SELECT id, id,
       CASE WHEN NOT has_mailbox
       THEN EXISTS (SELECT 1 FROM winddown_marks WHERE job = j.id)
           OR EXISTS (SELECT 1 FROM winddown_children INDEXED BY winddown_callers
                      WHERE caller = j.id AND retries = j.retries)
           OR EXISTS (SELECT 1 FROM winddown_messages INDEXED BY winddown_positions WHERE job = j.id)
               AND NOT EXISTS (SELECT 1 FROM winddown_old_mailboxes WHERE job = j.id) END
FROM winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1
WHERE id >= coalesce(?1, '')
ORDER BY id
