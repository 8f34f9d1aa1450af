-- $30 is how many milliseconds to wait for a lock, or null in an application's transaction.
SELECT pg_current_xact_id()::text::bigint, collided, holders, woken,
    CASE WHEN $30::bigint IS NOT NULL THEN {synchronous} END
FROM {schema}.admit({new_jobs}, $30, false)
