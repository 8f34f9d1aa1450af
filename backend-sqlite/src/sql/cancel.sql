UPDATE winddown_jobs
SET state = 'cancelled', place = NULL, cause = ?2, cause_job = ?3, finished_at = ?4, prune_at = ?5
WHERE seq = ?1
