UPDATE winddown_jobs SET finished_at = NULL, expires_at = NULL, pinned = 0 WHERE id = ?1
