SELECT id, id,
       sent_count <> CASE WHEN has_mailbox THEN (
           SELECT count(*) FROM winddown_messages INDEXED BY winddown_sent
           WHERE job = j.id AND key IS NOT NULL
       ) ELSE 0 END
FROM winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1
WHERE id >= coalesce(?1, '')
ORDER BY id
