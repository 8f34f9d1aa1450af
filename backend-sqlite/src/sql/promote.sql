UPDATE winddown_jobs SET state = 'ready'
WHERE seq IN (
    SELECT seq FROM winddown_jobs INDEXED BY winddown_scheduled
    WHERE state = 'scheduled' AND queue = ?1 AND due_at <= ?2
    ORDER BY due_at
    LIMIT 1000
)
