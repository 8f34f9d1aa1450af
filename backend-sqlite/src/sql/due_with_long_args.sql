-- Of the jobs that are next to be made ready, those whose rows hold more than ?3 bytes of arguments.
SELECT seq FROM (
    SELECT seq, octet_length(args) AS bytes FROM winddown_jobs INDEXED BY winddown_scheduled
    WHERE state = 'scheduled' AND queue = ?1 AND due_at <= ?2
    ORDER BY due_at
    LIMIT 1000
)
WHERE bytes > ?3
