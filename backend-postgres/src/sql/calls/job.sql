-- An unblock may let a job go on, wake it, or cancel it as a child.
SELECT *, $2 AND (state IN ('waiting', 'scheduled') OR caller IS NOT NULL AND finished_at IS NULL)
    AND {schema}.is_behind() AS behind
FROM {schema}.read_job($1)
