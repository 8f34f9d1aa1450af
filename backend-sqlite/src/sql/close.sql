UPDATE winddown_jobs SET place = NULL, finished_at = coalesce(finished_at, ?2), expires_at = ?3
WHERE seq = ?1
