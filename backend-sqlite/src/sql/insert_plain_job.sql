INSERT INTO winddown_jobs (id, queue, kind, priority, state, created_at, due_at, options, args)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
ON CONFLICT (id) DO NOTHING
