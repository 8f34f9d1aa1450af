-- A request and a replacement each leave their mark, in whichever order they come.
UPDATE winddown_jobs
SET cancel_cause = iif(cancel_cause IS 'requested', cancel_cause, ?2),
    cancelled_by = coalesce(?3, cancelled_by), keep_after_cancel = ?4
WHERE seq = ?1 AND NOT (cancel_cause IS 'requested' AND ?2 = 'requested')
