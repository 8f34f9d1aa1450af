-- What end_sessions.sql needs. Behind a pooler, the session is ours only for this transaction.
SELECT json_build_object(
    'pid', pg_backend_pid(), 'seen', extract(epoch FROM now()),
    'server', extract(epoch FROM pg_postmaster_start_time())
)::text
