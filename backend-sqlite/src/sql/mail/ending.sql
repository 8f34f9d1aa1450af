-- Of a job that ends in the state ?2. Its row has that state too, unless it is being deleted.
SELECT iif(?2 = 'cancelled', cancel_cause, NULL), iif(?2 = 'cancelled', cancelled_by, NULL),
       iif(?2 = 'completed', output, history), tenant
FROM winddown_jobs
WHERE id = ?1
