UPDATE winddown_jobs
SET worker = NULL, exchange = NULL, claimed_at = NULL,
    attempts = ?1, interruptions = ?2, crashes = ?3, crash_streak = ?4, suspect = ?5, history = ?6,
    state = ?7, finished_at = ?8, expires_at = ?9, output = ?10
WHERE seq = ?11
