UPDATE winddown_meta SET version = 2, oldest_usable = 2;

DROP TABLE winddown_obstacles;
DROP TABLE winddown_view_columns;

-- Some tools go on after an error. For those, this undoes it all if a check has failed or the
-- columns could not be renamed. So nothing that changes the store may come after it.
INSERT OR ROLLBACK INTO winddown_migration (whole)
SELECT EXISTS (SELECT 1 FROM winddown_migration WHERE obstacles = 0) AND 9 = (
    SELECT count(*) FROM pragma_table_info('winddown_jobs')
    WHERE name IN ('expires_at', 'retries', 'cancel_cause', 'cancelled_by', 'keep_after_cancel',
                   'key', 'spare', 'never_ahead', 'entries')
);

DROP TABLE winddown_migration;
