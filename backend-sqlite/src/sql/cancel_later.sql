-- A request takes the place of any other cause.
UPDATE winddown_jobs SET cancel_cause = ?2, cancelled_by = ?3, keep_after_cancel = ?4
WHERE seq = ?1 AND (cancel_cause IS NULL OR ?2 = 'requested' AND cancel_cause <> 'requested')
