INSERT INTO winddown_jobs (
    id, queue, kind, priority, state, created_at, due_at, options, args,
    unique_key, replaced, key, key_limit, place, keep_after_parent, parents, never_ahead,
    tenant, start_by, latest_due, caller, has_follow_up
)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17,
        nullif(?18, ''), ?19, ?20, ?21, ?22)
