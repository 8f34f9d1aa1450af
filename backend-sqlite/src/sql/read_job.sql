SELECT attempts, interruptions, crashes, crash_streak, queue, kind, args, options, priority,
       iif(state = 'scheduled' AND due_at <= ?2, 'ready', state),
       created_at, due_at, finished_at, checkpoint, output, history
FROM winddown_jobs
WHERE id = ?1
