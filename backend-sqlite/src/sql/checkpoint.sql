UPDATE winddown_jobs
SET checkpoint = ?4, crash_streak = iif(?5, 0, crash_streak), suspect = iif(?5, 0, suspect)
WHERE id = ?1 AND worker = ?2 AND exchange = ?3
