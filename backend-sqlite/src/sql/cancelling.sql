SELECT id FROM winddown_jobs INDEXED BY winddown_cancelling
WHERE worker = ?1
  AND keep_after_cancel IS NOT NULL AND (cancel_cause = 'requested' OR cancel_cause = 'caller')
  AND length(id) = 16
LIMIT 1000
