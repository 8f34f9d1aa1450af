-- CAST keeps a damaged count in range. A plain INSERT may have written an empty name for no tenant.
UPDATE winddown_jobs
SET state = ?2, place = ?3, due_at = ?4, retries = CAST(retries + 1 AS INTEGER), attempts = 0,
    crash_streak = 0, suspect = 0, cancel_cause = NULL, cancelled_by = NULL, finished_at = NULL,
    expires_at = NULL, pinned = 0, output = NULL, tenant = nullif(tenant, '')
WHERE seq = ?1
