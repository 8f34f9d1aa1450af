INSERT INTO winddown_jobs
    (queue, kind, priority, state, created_at, due_at, options, never_ahead, start_by, id, args, tenant)
VALUES {rows}
ON CONFLICT (id) DO NOTHING
