SELECT attempts, interruptions, crashes, crash_streak, queue, kind,
       iif(args = '', (SELECT args FROM winddown_long_args WHERE seq = j.seq), args),
       options, priority,
       iif(state = 'scheduled' AND due_at <= ?2, 'ready', state),
       created_at, due_at, finished_at, checkpoint, output, history,
       worker, key_name, key_limit, parents, place IS NOT NULL, cause, cause_job
FROM winddown_jobs j
WHERE id = ?1
