UPDATE winddown_jobs
SET worker = NULL, exchange = NULL, claimed_at = NULL, cancel_keep = NULL,
    attempts = ?2, interruptions = ?3, crashes = ?4, crash_streak = ?5, suspect = ?6, history = ?7,
    state = ?8, due_at = ?9, finished_at = ?10, prune_at = ?11, output = ?12,
    cause = iif(?8 = 'cancelled', cause, NULL)
WHERE seq = ?1
