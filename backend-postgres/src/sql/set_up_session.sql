-- Sets the session up and returns a row, unless there is a pooler in between.
--
-- sqlx sends DateStyle when it connects. A pooler opens its sessions by itself and sets that
-- afterwards, so only on a direct connection is the client the source.
--
-- The functions need each statement to see the latest commits. A server that is sending a reply
-- to a frozen or lost client keeps its locks, and only tcp_user_timeout ends that.
SELECT set_config('default_transaction_isolation', 'read committed', false),
    set_config('statement_timeout', '60s', false),
    set_config('tcp_user_timeout', '{patience}', false)
FROM pg_catalog.pg_settings WHERE name = 'DateStyle' AND source = 'client'
