SELECT attempts, interruptions, crashes, crash_streak, queue, kind,
       coalesce(iif(args = '"winddown_long_args"',
                    (SELECT args FROM winddown_long_args WHERE job = j.seq), NULL), args),
       options, priority,
       iif(state = 'scheduled' AND due_at <= ?2, 'ready', state),
       created_at, due_at, finished_at, iif(entries > 0, seq, NULL), output, history,
       worker, key, key_limit, parents, place IS NOT NULL, cancel_cause, cancelled_by
FROM winddown_jobs j
WHERE id = ?1
