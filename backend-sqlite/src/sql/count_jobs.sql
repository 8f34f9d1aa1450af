SELECT queue, iif(state = 'scheduled' AND due_at <= ?1, 'ready', state), count(*)
FROM winddown_jobs
GROUP BY 1, 2
