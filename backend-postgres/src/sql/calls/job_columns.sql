id, queue, kind, args, options, priority, attempts, interruptions, crashes, crash_streak,
    created_at, due_at, finished_at, checkpoint, output, history, worker,
    key, key_limit, turn, parents, cancel_cause, cancelled_by
