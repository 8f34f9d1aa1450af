-- As catch_up.sql, for the post of one job.
SELECT coalesce({schema}.collect($1), '{}') AS woken
FROM set_config('synchronous_commit', 'off', true) AS unsynced
WHERE {schema}.sees_commits()
