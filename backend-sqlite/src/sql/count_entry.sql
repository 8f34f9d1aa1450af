UPDATE winddown_jobs
SET entries = ?2, crash_streak = iif(?3, 0, crash_streak), suspect = iif(?3, 0, suspect)
WHERE seq = ?1
