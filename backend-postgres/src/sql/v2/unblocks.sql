-- How jobs that wait are unblocked, without ever waiting for an application's transaction.
--
-- 1. Whatever may let a job go on makes an unblock, in the same transaction.
-- 2. Unblocks are run under one lock for the whole store, so each sees all that earlier ones did.
--    An application's transaction never takes it: it has a budget of 0, and stores its unblocks.
-- 3. An unblock skips the jobs that are locked. It is then stored, as it is when the budget runs
--    out or it is rejected. Exchanges resume what is stored, and so do reads.
-- 4. A parent's end cannot see a dependant that is not committed. So a new dependant makes an
--    unblock that locks the parent: either the parent has ended, or its end will see the dependant.
--    A new child does the same with its caller.

-- Something to do for the jobs that wait. There are five sorts, in which parent is any job:
--
-- 1. key: move its line, with one job fewer in progress if freed. state is 'enqueued' if an
--    enqueue made it, and the jobs that it lets through then keep their due times.
-- 2. parent, retries and a final state: tell its dependants of that end, and cancel its children.
-- 3. parent alone: look at it, because it has gained or lost a dependant, or gained a child.
-- 4. parent and 'post': deliver its post. See mail.sql.
-- 5. parent and 'ready': wake the workers of its queue.
CREATE TYPE {schema}.unblock AS (
    key text COLLATE "C", freed boolean, parent uuid, retries integer, state text
);

-- How many jobs a call may touch for the unblocks that it sets off. One step can take three.
CREATE FUNCTION {schema}.full_budget() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 3000;

-- How many milliseconds a worker waits before it tries again what a lock kept it from.
CREATE FUNCTION {schema}.pause_when_locked() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN 100;

-- False on a pool whose transactions keep their first snapshot, where rule 2 would not hold.
CREATE FUNCTION {schema}.sees_commits() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('transaction_isolation') = 'read committed';

-- The advisory lock of rule 2.
CREATE FUNCTION {schema}.unblock_lock() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN hashtext('winddown unblocks')::bigint << 32 | 'unblocks'::regclass::oid::bigint;
END $$;

-- Waits only a moment, since the lock's holder may be sending a reply to a frozen worker.
CREATE FUNCTION {schema}.await_unblock_lock() RETURNS boolean
LANGUAGE plpgsql {settings} SET lock_timeout = '500ms' AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(unblock_lock());
    RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN false;
END $$;

-- Adds a queue, if there is one, to a list that has no repeats.
CREATE FUNCTION {schema}.with_queues(list text[], queue text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE RETURN CASE WHEN list @> queue THEN list ELSE list || queue END;

-- Notes the lanes of jobs that have been unblocked. Returns woken, with their queues.
CREATE FUNCTION {schema}.note_unblocked(
    woken text[], queues text[], tenants text[], kinds text[], priorities smallint[]
) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    IF '' <> ANY (tenants) THEN
        PERFORM note_lanes('ready', queues, tenants, kinds, priorities);
    END IF;
    IF queues IS NULL OR woken @> queues THEN
        RETURN woken;
    END IF;
    RETURN ARRAY(SELECT DISTINCT unnest(woken || queues));
END $$;

-- Runs unblocks, and then those that they make, and stores what is left. blocked is how many were
-- left because of locks. Those that follow each other and move lines, or tell of completions, go together.
--
-- Deliveries come last, so that a caller gets all its reports at once. They have a budget of their own,
-- as large, so that the reports of what the first has ended are not left over.
CREATE FUNCTION {schema}.run_unblocks(
    pending {schema}.unblock[], INOUT budget integer, INOUT woken text[], OUT blocked integer
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    taken integer := 0;
    left_over unblock[] := '{}';
    one unblock;
    run unblock[];
    -- Up to here, they have been tried together.
    tried integer := 0;
    stuck text[];
    stuck_key text;
    made unblock[];
    done boolean;
    told boolean;
    addressees uuid[] := '{}';
    addressee uuid;
    allowed integer;
    room integer;
BEGIN
    blocked := 0;
    IF NOT sees_commits() THEN
        budget := 0;
    END IF;
    IF budget > 0 AND pending <> '{}' AND NOT pg_try_advisory_xact_lock(unblock_lock()) THEN
        budget := CASE WHEN await_unblock_lock() THEN budget ELSE 0 END;
    END IF;
    allowed := budget;
    WHILE pending[taken + 1] IS DISTINCT FROM NULL LOOP
        taken := taken + 1;
        one := pending[taken];
        IF budget > 0 AND taken > tried AND (one.key IS NOT NULL OR one.state = 'completed') THEN
            run := ARRAY[one];
            tried := taken;
            WHILE tried - taken + 1 < budget AND pending[tried + 1].state IS NOT DISTINCT FROM one.state
                AND (pending[tried + 1].key IS NULL) = (one.key IS NULL)
            LOOP
                tried := tried + 1;
                run := run || pending[tried];
            END LOOP;
            done := one.key IS NOT NULL;
            IF done THEN
                SELECT * INTO budget, woken, stuck FROM move_lines(run, budget, woken);
                FOREACH stuck_key IN ARRAY stuck LOOP
                    left_over := left_over || (stuck_key, false, NULL, NULL, one.state)::unblock;
                    blocked := blocked + (budget > 0)::integer;
                END LOOP;
            ELSE
                SELECT * INTO budget, woken, done FROM tell_together(run, budget, woken);
            END IF;
            taken := CASE WHEN done THEN tried ELSE taken END;
            CONTINUE WHEN done;
        END IF;
        made := '{}';
        done := true;
        IF one.state = 'post' THEN
            addressees := addressees || one.parent;
        ELSIF one.state = 'ready' AND allowed > 0 THEN
            woken := with_queues(woken, ARRAY(SELECT queue::text FROM jobs WHERE id = one.parent));
        ELSIF budget <= 0 THEN
            done := false;
        ELSIF one.state IS NOT NULL THEN
            SELECT * INTO budget, woken, made, told FROM tell_dependants(one, NULL, budget, woken);
            SELECT rest.budget, rest.made, told AND rest.done INTO budget, made, done
            FROM cancel_children(one, NULL, budget, made) AS rest;
        ELSE
            SELECT * INTO made, done FROM look_at_parent(one.parent);
            budget := budget - done::integer;
        END IF;
        IF NOT done THEN
            left_over := left_over || one;
            blocked := blocked + (budget > 0)::integer;
        END IF;
        FOREACH one IN ARRAY made LOOP
            pending := pending || one;
        END LOOP;
    END LOOP;

    IF addressees <> '{}' THEN
        room := allowed;
        FOR addressee IN SELECT id FROM unnest(addressees) WITH ORDINALITY AS named (id, number)
            GROUP BY id ORDER BY min(number)
        LOOP
            done := false;
            IF room > 0 THEN
                SELECT * INTO room, woken, done FROM deliver(addressee, room, woken);
            END IF;
            IF NOT done THEN
                left_over := left_over || delivery(addressee);
                blocked := blocked + (room > 0)::integer;
            END IF;
        END LOOP;
        budget := budget - (allowed - room);
    END IF;
    IF left_over <> '{}' THEN
        INSERT INTO unblocks (key, freed, parent, retries, state) SELECT * FROM unnest(left_over);
    END IF;
END $$;

CREATE FUNCTION {schema}.store_unblocks(made {schema}.unblock[]) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    PERFORM run_unblocks(made, 0, '{}');
END $$;

-- For an end whose unblock was rejected: changes its dependants and children one at a time, and
-- passes over up to 50 that are rejected. Returns the unblocks that this makes.
CREATE FUNCTION {schema}.sift_end(
    ended {schema}.unblock, INOUT budget integer, INOUT woken text[], OUT made {schema}.unblock[]
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    job record;
    further unblock[];
    rejections integer := 0;
    done boolean;
    context text;
    held_back text[] := '{}';
BEGIN
    made := '{}';
    -- The rejection has let go of the lock.
    IF NOT pg_try_advisory_xact_lock(unblock_lock()) THEN
        RETURN;
    END IF;
    FOR job IN
        SELECT id, is_child, (SELECT key::text FROM jobs WHERE jobs.id = tied.id) AS key FROM (
            SELECT dependant, false FROM waits WHERE parent = ended.parent AND retries <= ended.retries
            UNION ALL SELECT child, true FROM children
            WHERE caller = ended.parent AND retries <= ended.retries AND keep IS NOT NULL
        ) AS tied (id, is_child) ORDER BY id
    LOOP
        EXIT WHEN budget <= 0 OR rejections = 50;
        CONTINUE WHEN NOT job.is_child AND job.key = ANY (held_back);
        -- Each costs a subtransaction, and may have to step over those before it.
        budget := budget - 5;
        BEGIN
            IF job.is_child THEN
                SELECT * INTO budget, further, done FROM cancel_children(ended, job.id, budget, '{}');
            ELSE
                SELECT * INTO budget, woken, further, done FROM tell_dependants(ended, job.id, budget, woken);
            END IF;
            made := made || further;
        EXCEPTION WHEN OTHERS OR assert_failure THEN
            GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
            IF NOT is_rejection(SQLSTATE, context) THEN
                RAISE;
            END IF;
            done := false;
            rejections := rejections + 1;
        END;
        IF NOT done AND job.key IS NOT NULL THEN
            held_back := held_back || job.key;
        END IF;
    END LOOP;
END $$;

-- As run_unblocks, but one that the application's constraint or trigger rejects is left, as if it
-- had met a lock. It would otherwise fail the call that set it off, or every exchange of every worker.
CREATE FUNCTION {schema}.sift_unblocks(
    pending {schema}.unblock[], INOUT budget integer, INOUT woken text[], OUT blocked integer
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    half integer := cardinality(pending) / 2;
    first record;
    context text;
BEGIN
    blocked := 0;
    -- Plain jobs need no subtransaction, and an application's transaction must keep its settings.
    IF pending = '{}' THEN
        RETURN;
    ELSIF budget <= 0 THEN
        PERFORM store_unblocks(pending);
        RETURN;
    END IF;
    -- A deferred constraint would otherwise reject the whole call, at its commit. This comes before
    -- the block, since it also checks the call's own writes.
    SET CONSTRAINTS ALL IMMEDIATE;
    BEGIN
        SELECT * INTO budget, woken, blocked FROM run_unblocks(pending, budget, woken);
    EXCEPTION WHEN OTHERS OR assert_failure THEN
        GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
        IF NOT is_rejection(SQLSTATE, context) THEN
            RAISE;
        ELSIF half = 0 THEN
            RAISE LOG 'winddown could not unblock the jobs that wait for %: %',
                coalesce(pending[1].key, pending[1].parent::text), SQLERRM;
            IF pending[1].retries IS NOT NULL THEN
                SELECT rest.budget, rest.woken, rest.made || pending INTO budget, woken, pending
                FROM sift_end(pending[1], budget, woken) AS rest;
            END IF;
            PERFORM store_unblocks(pending);
            blocked := 1;
        ELSE
            first := sift_unblocks(pending[:half], budget, woken);
            SELECT rest.budget, rest.woken, first.blocked + rest.blocked INTO budget, woken, blocked
            FROM sift_unblocks(pending[half + 1:], first.budget, first.woken) AS rest;
        END IF;
    END;
END $$;

-- Runs the oldest stored unblocks. What is left of them goes to the back, so that none can hold up
-- the rest. pause is how long to wait before doing this again, or null if nothing is left.
CREATE FUNCTION {schema}.resume_unblocks(INOUT woken text[], OUT pause bigint)
LANGUAGE plpgsql {settings} AS $$
DECLARE
    pending unblock[];
    blocked integer;
    stored bigint;
BEGIN
    IF NOT pg_try_advisory_xact_lock(unblock_lock()) THEN
        pause := pause_when_locked();
        RETURN;
    END IF;
    WITH taken AS (
        DELETE FROM unblocks WHERE id = ANY (ARRAY(SELECT id FROM unblocks ORDER BY id LIMIT 1000))
        RETURNING *
    )
    SELECT ARRAY(SELECT (key, freed, parent, retries, state)::unblock FROM taken ORDER BY id)
    INTO pending;
    SELECT done.woken, done.blocked INTO woken, blocked
    FROM sift_unblocks(pending, full_budget(), woken) AS done;

    stored := (SELECT count(*) FROM (SELECT FROM unblocks ORDER BY id LIMIT blocked + 1) AS head);
    IF stored > 0 THEN
        pause := CASE WHEN stored <= blocked OR blocked >= 1000 THEN pause_when_locked() ELSE 0 END;
    END IF;
END $$;

-- Whether unblocks are stored that this session may run. A standby's transactions are read-only.
CREATE FUNCTION {schema}.is_behind() RETURNS boolean LANGUAGE plpgsql STABLE {settings} AS $$
BEGIN
    IF current_setting('transaction_read_only')::boolean OR NOT has_table_privilege('unblocks', 'DELETE')
    THEN
        RETURN false;
    END IF;
    RETURN (SELECT id FROM unblocks ORDER BY id LIMIT 1) IS NOT NULL;
END $$;
