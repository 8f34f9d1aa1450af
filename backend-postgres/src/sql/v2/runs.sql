CREATE TYPE {schema}.run AS (job uuid, worker uuid, exchange bigint);

CREATE TYPE {schema}.entry AS (
    job uuid, worker uuid, exchange bigint, text text, replaces boolean, advanced boolean
);

-- Only a job that is scheduled has a delay, and only one that is final has a time to be kept.
-- A park has the state 'parked', its due time for a delay, and its marks for an output. Fields of its
-- own would cost every settlement, and keep a process of format 1 from getting its refusal.
CREATE TYPE {schema}.settlement AS (
    job uuid, worker uuid, exchange bigint, state text, delay bigint, keep bigint, output text,
    attempts integer, interruptions integer, crashes integer, crash_streak integer,
    suspect boolean, history text
);

-- The advisory lock by which a handler's transaction shows that it holds a job.
CREATE FUNCTION {schema}.handler_lock(job uuid) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN uuid_hash_extended(job, 0);

-- The advisory locks that any session has.
CREATE FUNCTION {schema}.advisory_locks() RETURNS bigint[] LANGUAGE plpgsql {settings} AS $$
BEGIN
    RETURN ARRAY(
        SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory'
    );
END $$;

-- Waits as long as lock_timeout for the locks on these jobs, unless a handler has them.
--
-- A claim that finds a job just taken by another keeps its lock until it commits. That is worth
-- waiting for, whereas a handler's transaction may last for any time.
CREATE FUNCTION {schema}.try_jobs(ids uuid[]) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    advisory bigint[] := advisory_locks();
BEGIN
    PERFORM FROM jobs WHERE id = ANY (ids) AND handler_lock(id) <> ALL (advisory)
    FOR NO KEY UPDATE;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    -- The caller finds them still locked, and says so.
END $$;

CREATE FUNCTION {schema}.await_jobs(ids uuid[]) RETURNS void
LANGUAGE sql SET lock_timeout = '250ms' RETURN {schema}.try_jobs(ids);

-- Locks the job of each run that still owns it. tids has an entry for each run, in order, which
-- is null if the run is refused. A job that has lost its exchange's number is held under 0.
CREATE FUNCTION {schema}.lock_runs(
    runs {schema}.run[], OUT tids tid[], OUT stale uuid[], OUT locked uuid[]
) LANGUAGE plpgsql AS $$
BEGIN
    FOR try IN 1..2 LOOP
        tids := ARRAY(
            SELECT (
                SELECT ctid FROM jobs
                WHERE id = run.job
                    AND coalesce(worker = run.worker AND coalesce(exchange, 0) = run.exchange, false)
                FOR NO KEY UPDATE SKIP LOCKED
            )
            FROM unnest(runs) AS run
        );
        IF array_position(tids, NULL) IS NULL THEN
            stale := '{}';
            locked := '{}';
            RETURN;
        END IF;
        SELECT coalesce(array_agg(job) FILTER (WHERE owns IS NOT TRUE), '{}'),
            coalesce(array_agg(job) FILTER (WHERE owns), '{}')
        INTO stale, locked
        FROM (
            SELECT run.job, (
                SELECT worker = run.worker AND exchange = run.exchange FROM jobs WHERE id = run.job
            ) AS owns
            FROM unnest(tids, runs) AS run (tid) WHERE run.tid IS NULL
        ) AS refused;
        EXIT WHEN locked = '{}' OR try = 2;
        PERFORM await_jobs(locked);
    END LOOP;
END $$;

CREATE FUNCTION {schema}.add_entries(
    new_entries {schema}.entry[], OUT stale uuid[], OUT locked uuid[]
) LANGUAGE plpgsql AS $$
DECLARE
    tids tid[];
BEGIN
    SELECT * INTO tids, stale, locked
    FROM lock_runs(ARRAY(SELECT (job, worker, exchange)::run FROM unnest(new_entries)));

    -- An entry that replaces the others overwrites the first of them.
    WITH counted AS (
        UPDATE jobs SET
            entries = CASE WHEN given.replaces THEN 1 ELSE greatest(entries, 0) + 1 END,
            crash_streak = CASE WHEN given.advanced THEN 0 ELSE jobs.crash_streak END,
            suspect = jobs.suspect AND NOT given.advanced
        FROM unnest(tids, new_entries) AS given (tid) WHERE jobs.ctid = given.tid
        RETURNING jobs.id, jobs.entries, given.text
    ), outdated AS (
        DELETE FROM journal
        WHERE job = ANY (ARRAY(SELECT id FROM counted WHERE entries = 1)) AND number > 1
    )
    INSERT INTO journal SELECT * FROM counted
    ON CONFLICT (job, number) DO UPDATE SET entry = excluded.entry;
END $$;

-- Takes settlements that each stand for a run of jobs, whose ids follow each other in members.
-- Finishes the jobs whose end sets nothing off, a run at a time, and gives the settlements of
-- the others.
CREATE FUNCTION {schema}.finish_plain(
    alike {schema}.settlement[], sizes integer[], members uuid[],
    OUT rest {schema}.settlement[], OUT woken text[]
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    present bigint := now_ms();
    limited text[] := ARRAY(SELECT name FROM queue_settings WHERE concurrency IS NOT NULL);
    limiting boolean := limits_tenants();
    given settlement;
    runs integer := 0;
    passed integer := 0;
    ids uuid[];
    tids tid[];
    finished uuid[];
BEGIN
    rest := '{}';
    woken := '{}';
    FOREACH given IN ARRAY alike LOOP
        runs := runs + 1;
        ids := members[passed + 1:passed + sizes[runs]];
        passed := passed + sizes[runs];
        IF sizes[runs] > 1 THEN
            SELECT array_agg(tid), array_agg(id) INTO tids, finished FROM (
                SELECT ctid AS tid, id FROM jobs WHERE id = ANY (ids) AND coalesce(
                    worker = given.worker AND exchange = given.exchange AND cancel_cause IS NULL
                        AND key IS NULL AND parents IS NULL AND awaited IS NULL AND caller IS NULL
                        AND (has_follow_up IS NULL OR given.state = 'completed')
                        AND queue <> ALL (limited),
                    false
                )
                FOR NO KEY UPDATE SKIP LOCKED
            ) AS plain;
            IF limiting THEN
                woken := ARRAY(SELECT DISTINCT unnest(woken || after_runs(tids, true)));
            END IF;
            UPDATE jobs SET state = given.state, finished_at = present,
                expires_at = present + given.keep, claimed_at = NULL, worker = NULL, exchange = NULL,
                attempts = given.attempts, interruptions = given.interruptions,
                crashes = given.crashes, crash_streak = given.crash_streak, suspect = given.suspect,
                output = given.output, history = given.history
            WHERE ctid = ANY (tids);
            CONTINUE WHEN cardinality(tids) = sizes[runs];
            ids := ARRAY(SELECT id FROM unnest(ids) AS id WHERE id NOT IN (SELECT unnest(finished)));
        END IF;
        FOR member IN 1..cardinality(ids) LOOP
            given.job := ids[member];
            rest := rest || given;
        END LOOP;
    END LOOP;
END $$;

-- Whether a running job ends as cancelled, when its settlement has this state. A job whose cancel
-- was requested may still fail, but a replaced one may only complete.
CREATE FUNCTION {schema}.ends_cancelled(keep_after_cancel bigint, cause text, state text)
RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN keep_after_cancel IS NOT NULL AND state <> 'completed'
    AND (state <> 'failed' OR cause IS NOT DISTINCT FROM 'replaced');

-- Takes jobs out of the running state, whatever their ties. woken has the queues that may now have
-- a job to claim.
CREATE FUNCTION {schema}.apply_settlements(
    settlements {schema}.settlement[], budget integer,
    OUT stale uuid[], OUT locked uuid[], OUT woken text[]
) LANGUAGE plpgsql AS $$
DECLARE
    present bigint := now_ms();
    tids tid[];
    ended uuid[];
    limiting boolean := limits_tenants();
    noted tid[];
    with_mail uuid[];
BEGIN
    SELECT * INTO tids, stale, locked
    FROM lock_runs(ARRAY(SELECT (job, worker, exchange)::run FROM unnest(settlements)));

    WITH settled AS (
        UPDATE jobs SET
            state = CASE WHEN ends_cancelled(keep_after_cancel, cancel_cause, given.state)
                THEN 'cancelled'
                WHEN given.state <> 'parked' THEN given.state
                WHEN given.delay > present THEN 'scheduled' ELSE 'ready' END,
            due_at = CASE WHEN given.delay IS NULL OR keep_after_cancel IS NOT NULL THEN jobs.due_at
                WHEN given.state = 'parked' THEN given.delay ELSE present + given.delay END,
            marks = CASE WHEN given.state = 'parked' AND keep_after_cancel IS NULL THEN given.output::jsonb END,
            finished_at = CASE WHEN coalesce(given.keep, keep_after_cancel) IS NOT NULL
                THEN present END,
            expires_at = present
                + CASE WHEN ends_cancelled(keep_after_cancel, cancel_cause, given.state)
                    THEN keep_after_cancel ELSE given.keep END,
            cancel_cause = CASE WHEN ends_cancelled(keep_after_cancel, cancel_cause, given.state)
                THEN cancel_cause END,
            output = CASE WHEN NOT ends_cancelled(keep_after_cancel, cancel_cause, given.state)
                AND given.state <> 'parked' THEN given.output END,
            cancelling = NULL, keep_after_cancel = NULL,
            claimed_at = NULL, worker = NULL, exchange = NULL,
            attempts = given.attempts, interruptions = given.interruptions,
            crashes = given.crashes, crash_streak = given.crash_streak, suspect = given.suspect,
            history = given.history
        FROM unnest(tids, settlements) WITH ORDINALITY AS given (tid)
        WHERE jobs.ctid = given.tid
        RETURNING jobs.id, jobs.queue, given.ordinality, jobs.finished_at IS NOT NULL AS final,
            key IS NOT NULL OR parents IS NOT NULL OR awaited OR caller IS NOT NULL
                OR has_follow_up AND jobs.state <> 'completed' AS entangled,
            marks IS NOT NULL AND message_count IS NOT NULL AS may_wake,
            jobs.ctid AS tid, jobs.state, tenant
    )
    SELECT
        ARRAY(
            SELECT queue::text FROM settled GROUP BY queue
            HAVING NOT bool_and(final)
                OR (SELECT concurrency FROM queue_settings WHERE name = queue) IS NOT NULL
        ),
        ARRAY(SELECT id FROM settled WHERE final AND entangled ORDER BY ordinality),
        ARRAY(SELECT tid FROM settled WHERE limiting OR state = 'ready' AND tenant <> ''),
        ARRAY(SELECT id FROM settled WHERE may_wake)
    INTO woken, ended, noted, with_mail;
    IF noted <> '{}' THEN
        woken := woken || after_runs(noted, limiting);
    END IF;
    IF with_mail <> '{}' THEN
        PERFORM wake(id) FROM jobs WHERE id = ANY (with_mail) AND is_beyond(id, marks);
    END IF;

    -- All together, so that they share one subtransaction.
    IF ended <> '{}' THEN
        woken := (sift_unblocks(after_ends(ended, true), budget, woken)).woken;
    END IF;
END $$;

-- exchanged and settled are the last numbers that the worker was told were in exchanges and
-- settlings. If a row is behind, a failover or a crash has lost commits, and a job whose result was
-- among them would stay held for good. So the worker must leave, through no fault of its jobs.
--
-- Returns whether a row is behind. Unless patient, it leaves the marking to the fence's holder.
CREATE FUNCTION {schema}.end_if_behind(
    worker_id uuid, exchanged bigint, settled bigint, patient boolean
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM exchanges WHERE worker = worker_id AND number < exchanged)
        AND NOT EXISTS (SELECT FROM settlings WHERE worker = worker_id AND number < settled)
    THEN
        RETURN false;
    END IF;
    IF patient THEN
        PERFORM FROM exchanges WHERE worker = worker_id FOR UPDATE;
    ELSE
        PERFORM FROM exchanges WHERE worker = worker_id FOR UPDATE SKIP LOCKED;
    END IF;
    IF FOUND THEN
        UPDATE workers SET stopping = true, gone = true WHERE id = worker_id;
    END IF;
    RETURN true;
END $$;

-- Applies the settlements of a large exchange, while another session makes its claim. They need no
-- fence but their tokens, and are numbered only so that a retry gets the first answer.
CREATE FUNCTION {schema}.settle_apart(
    alike {schema}.settlement[], sizes integer[], members uuid[],
    worker_id uuid, exchange_number bigint, exchanged bigint, settled bigint,
    OUT stale uuid[], OUT locked uuid[], OUT woken text[], OUT unblocks_left boolean,
    OUT recorded bigint
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    previous settlings;
    plain record;
BEGIN
    -- First, because whoever deletes the worker holds its fence while waiting for the row below.
    PERFORM end_if_behind(worker_id, exchanged, settled, true);
    SELECT * INTO previous FROM settlings WHERE worker = worker_id FOR UPDATE;
    IF exchange_number > previous.number
        AND exchange_number >= (SELECT number FROM exchanges WHERE worker = worker_id)
    THEN
        plain := finish_plain(alike, sizes, members);
        SELECT applied.stale, applied.locked, applied.woken || plain.woken
        INTO previous.stale, previous.locked, previous.woken
        FROM apply_settlements(plain.rest, full_budget()) AS applied;
        UPDATE settlings SET number = exchange_number, stale = previous.stale,
            locked = previous.locked, woken = previous.woken
        WHERE worker = worker_id;
        previous.number := exchange_number;
    END IF;
    recorded := coalesce(previous.number, 0);
    stale := coalesce(previous.stale, members);
    locked := coalesce(previous.locked, '{}');
    woken := coalesce(previous.woken, '{}');
    unblocks_left := (SELECT id FROM unblocks ORDER BY id LIMIT 1) IS NOT NULL;
END $$;

-- Settles a run in its handler's transaction. A stale run aborts that transaction, so that its
-- effects cannot commit even if the handler ignores the error.
CREATE FUNCTION {schema}.settle_in_handler(settlements {schema}.settlement[]) RETURNS text[]
LANGUAGE plpgsql {settings} AS $$
DECLARE
    run settlement := settlements[1];
    job record;
    woken text[];
BEGIN
    SELECT queue::text, key IS NOT NULL OR awaited OR caller IS NOT NULL OR has_follow_up AS unblocks
    INTO job FROM jobs
    WHERE id = run.job AND coalesce(worker = run.worker AND exchange = run.exchange, false)
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE 'this run no longer owns job %', run.job USING ERRCODE = 'WD001';
    END IF;
    PERFORM pg_advisory_xact_lock_shared(handler_lock(run.job));
    woken := (SELECT applied.woken FROM apply_settlements(settlements, 0) AS applied);
    -- Some worker has to come and do the unblocks.
    RETURN CASE WHEN job.unblocks THEN woken || job.queue ELSE woken END;
END $$;
