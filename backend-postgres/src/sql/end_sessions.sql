-- Ends the sessions of these marks. A process id may have gone to another session since, or mean
-- another on a new primary. If $2, there is a pooler, which may have passed the session on.
SELECT pg_terminate_backend(pid) FROM (
    SELECT pid FROM unnest($1::text[]) AS given,
        json_to_record(given::json) AS mark (pid integer, seen numeric, server numeric)
        JOIN pg_catalog.pg_stat_activity USING (pid)
    WHERE server = extract(epoch FROM pg_postmaster_start_time())
        AND extract(epoch FROM CASE WHEN $2 THEN xact_start ELSE backend_start END) <= seen
    OFFSET 0
) AS ours
