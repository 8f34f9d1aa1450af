UPDATE winddown_jobs
SET worker = NULL, exchange = NULL, claimed_at = NULL,
    attempts = ?4, interruptions = ?5, crashes = ?6, crash_streak = ?7, suspect = ?8, history = ?9,
    state = ?10, due_at = coalesce(?11, due_at), finished_at = ?12, prune_at = ?13, output = ?14
WHERE id = ?1 AND worker = ?2 AND exchange = ?3
