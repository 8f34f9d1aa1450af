UPDATE winddown_jobs
SET entries = coalesce((SELECT max(number) FROM winddown_journal WHERE job = ?1), 0)
WHERE seq = ?1
