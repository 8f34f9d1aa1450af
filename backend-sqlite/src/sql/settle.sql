UPDATE winddown_jobs
SET worker = NULL, exchange = NULL, claimed_at = NULL, keep_after_cancel = NULL, place = NULL,
    attempts = ?2, interruptions = ?3, crashes = ?4, crash_streak = ?5, suspect = ?6, history = ?7,
    state = ?8, due_at = ?9, finished_at = ?10, expires_at = ?11, output = ?12,
    cancel_cause = iif(?8 = 'cancelled', cancel_cause, NULL),
    cancelled_by = iif(?8 = 'cancelled', cancelled_by, NULL)
WHERE seq = ?1
