SELECT id FROM winddown_jobs INDEXED BY winddown_cancelling
WHERE worker = ?1 AND cancel_keep IS NOT NULL
LIMIT 1000
