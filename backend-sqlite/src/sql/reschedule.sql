-- If the clock has been set back, the new time must not pass for one that was due at the enqueue.
-- A plain INSERT may have written an empty name for no tenant.
UPDATE winddown_jobs
SET state = ?2, due_at = ?3, created_at = min(created_at, ?4), tenant = nullif(tenant, '')
WHERE seq = ?1
