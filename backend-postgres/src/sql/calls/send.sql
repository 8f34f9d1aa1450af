-- $7 is how many milliseconds to wait for a lock, or null in an application's transaction.
SELECT pg_current_xact_id()::text::bigint, job_id, outcome, woken,
    CASE WHEN $7::bigint IS NOT NULL THEN {synchronous} END
FROM {schema}.send($1, $2, $3, $4, $5, $6, $7)
