UPDATE winddown_jobs
SET state = ?2, place = ?3, due_at = ?4, round = round + 1, attempts = 0, crash_streak = 0,
    suspect = 0, cause = NULL, cause_job = NULL, finished_at = NULL, prune_at = NULL, pinned = 0,
    output = NULL
WHERE seq = ?1
