-- A replacement and the first request, which may be a caller's, each leave their trace, in whichever
-- order they come.
UPDATE winddown_jobs
SET cancel_cause = iif(cancel_cause IN ('requested', 'caller', 'replaced') AND cancel_cause <> ?2,
                       'requested', ?2),
    cancelled_by = iif(cancel_cause = 'replaced' AND ?2 <> 'replaced', cancelled_by, ?3),
    keep_after_cancel = ?4
WHERE seq = ?1 AND (?2 = 'replaced' OR coalesce(cancel_cause, '') NOT IN ('requested', 'caller'))
