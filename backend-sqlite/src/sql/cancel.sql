UPDATE winddown_jobs
SET state = 'cancelled', place = NULL, cancel_cause = ?2, cancelled_by = ?3,
    finished_at = ?4, expires_at = ?5
WHERE seq = ?1
