-- A row for each job. GROUP BY would sort them all, in memory.
SELECT queue, iif(state = 'scheduled' AND due_at <= ?1, 'ready', state) FROM winddown_jobs
