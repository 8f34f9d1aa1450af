SELECT id, queue, kind, args, options, priority,
    CASE WHEN state = 'scheduled' AND due_at <= {schema}.now_ms()
        THEN 'ready' ELSE state END AS state,
    attempts, interruptions, crashes, crash_streak,
    created_at, due_at, finished_at, checkpoint, output, history
FROM {schema}.find_job($1)
