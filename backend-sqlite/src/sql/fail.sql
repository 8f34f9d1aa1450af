UPDATE winddown_jobs
SET state = 'failed', place = NULL, cancel_cause = NULL, cancelled_by = NULL,
    finished_at = ?2, expires_at = ?3, history = ?4
WHERE seq = ?1
