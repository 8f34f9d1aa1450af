UPDATE winddown_jobs INDEXED BY winddown_outside_lanes SET tenant = NULL
WHERE queue = ?1 AND tenant = ''
  AND (state = 'waiting' OR state = 'scheduled' OR state = 'ready' AND suspect)
