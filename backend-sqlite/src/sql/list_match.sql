-- The state that the job reads as, if it matches in all else.
SELECT iif(state = 'scheduled' AND due_at <= ?2, 'ready', state)
FROM winddown_jobs
WHERE id = ?1 AND (?3 IS NULL OR queue = ?3) AND (?4 IS NULL OR kind = ?4)
  AND (?5 IS NULL OR key = ?5)
