-- Fails, and names them, if workers are live. One that is shut out cannot hand back its jobs.
CREATE PROCEDURE {schema}.require_no_workers() LANGUAGE plpgsql {settings} AS $$
DECLARE
    names text := (
        SELECT string_agg(DISTINCT regexp_replace(name, '[[:cntrl:]]', ' ', 'g'), ', ')
        FROM workers WHERE NOT gone AND expires_at >= now_ms()
    );
BEGIN
    IF names IS NOT NULL THEN
        RAISE 'schema "%" was not migrated, because workers of an earlier release are using it: %. '
            'Nothing was changed. Stop them, and try again', current_schema(), names
        USING ERRCODE = 'WD004';
    END IF;
END $$;

-- Locks the tables that change. Every caller queues behind a request for these locks, so each try
-- is short. It gives up after the session's lock_timeout, or 30 seconds if there is none.
CREATE PROCEDURE {schema}.lock_format_1()
LANGUAGE plpgsql {settings} SET lock_timeout FROM CURRENT AS $$
DECLARE
    deadline timestamptz := clock_timestamp()
        + coalesce(nullif(current_setting('lock_timeout'), '0'), '30s')::interval;
BEGIN
    -- An older snapshot would hide what was committed while this waited.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'run this migration in a READ COMMITTED transaction';
    ELSIF (SELECT version FROM store_format) <> 1 THEN
        RAISE 'schema "%" has been migrated already; skip this step', current_schema();
    END IF;
    LOOP
        CALL require_no_workers();
        BEGIN
            -- This holds up no caller. It waits long enough for the server to end an autovacuum.
            PERFORM set_config('lock_timeout', format('%sms', setting::bigint + 1000), true)
            FROM pg_settings WHERE name = 'deadlock_timeout';
            LOCK jobs, workers, pins, releases, queue_settings, recent_claims, stop_requests, throughput
            IN SHARE UPDATE EXCLUSIVE MODE;
            SET LOCAL lock_timeout = '250ms';
            LOCK jobs, workers, pins, releases, queue_settings, recent_claims, stop_requests, throughput;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF clock_timestamp() >= deadline THEN
                RAISE 'schema "%" was not migrated, because open transactions are using it (server '
                    'process ids: %). Nothing was changed. End them', current_schema(), (
                        SELECT string_agg(DISTINCT coalesce(pid::text, 'prepared'), ', ')
                        FROM pg_locks
                        WHERE granted AND pid IS DISTINCT FROM pg_backend_pid()
                            AND database = (
                                SELECT oid FROM pg_database WHERE datname = current_database()
                            )
                            AND relation = ANY (
                                '{jobs,workers,pins,releases,queue_settings,recent_claims,stop_requests,throughput}'
                                    ::regclass[]
                            )
                    )
                USING ERRCODE = 'lock_not_available';
            END IF;
        END;
        PERFORM pg_sleep(0.5);
    END LOOP;
    -- A join may have come first.
    CALL require_no_workers();
END $$;

-- Fails, and names them, if the application has triggers, indexes or constraints on `jobs` that would not
-- outlast the change of its columns. The server would break the first, and drop the others, without a word.
CREATE PROCEDURE {schema}.require_no_obstacles() LANGUAGE plpgsql {settings} AS $$
DECLARE
    names text := (
        SELECT string_agg(name, ', ') FROM (
            SELECT format('trigger %I', tgname) FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
            WHERE tgrelid = 'jobs'::regclass
                AND prosrc ~* '\m(new|old)\)?\."?(checkpoint\M|turn\M|\*)'
            UNION ALL
            SELECT DISTINCT coalesce('constraint ' || quote_ident(conname), 'index ' || objid::regclass)
            FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
                LEFT JOIN pg_constraint ON classid = 'pg_constraint'::regclass AND pg_constraint.oid = objid
            WHERE classid IN ('pg_class'::regclass, 'pg_constraint'::regclass) AND refclassid = 'pg_class'::regclass
                AND refobjid = 'jobs'::regclass AND attname = 'checkpoint'
        ) AS found (name)
    );
BEGIN
    IF names IS NOT NULL THEN
        RAISE 'schema "%" was not migrated, because these use columns of jobs that change: %. '
            'Nothing was changed. Drop them, and make them again afterwards', current_schema(), names;
    ELSIF (SELECT relrowsecurity FROM pg_class WHERE oid = 'jobs'::regclass) THEN
        RAISE 'schema "%" was not migrated, because jobs has row security, and arguments and checkpoints move to '
            'tables that have none. Nothing was changed. Disable it, migrate, and then set it up for the new tables too',
            current_schema();
    END IF;
END $$;

CALL {schema}.lock_format_1();
CALL {schema}.require_no_obstacles();
-- A table cannot be altered while the application's deferred triggers have yet to run.
SET CONSTRAINTS ALL IMMEDIATE;
DROP PROCEDURE {schema}.lock_format_1, {schema}.require_no_workers, {schema}.require_no_obstacles;
