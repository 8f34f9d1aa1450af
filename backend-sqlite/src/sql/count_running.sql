-- Every running job has a worker's record. CROSS JOIN keeps the few workers as the outer loop.
SELECT count(*)
FROM winddown_workers w
CROSS JOIN winddown_jobs j INDEXED BY winddown_held ON j.worker = w.id AND j.queue = ?1
