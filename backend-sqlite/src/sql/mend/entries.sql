UPDATE winddown_jobs
SET entries = coalesce((SELECT max(number) FROM winddown_journal WHERE job = seq), 0)
WHERE id = ?1
