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

-- What every end of a job goes through, once the job is locked and final. Returns its unblocks.
CREATE FUNCTION {schema}.after_end(job_id uuid, was_in_progress boolean)
RETURNS {schema}.unblock[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    job record;
    made unblock[] := '{}';
BEGIN
    SELECT key, state, awaited, coalesce(retries, 0) AS retries, parents, parents_left, caller, has_follow_up
    INTO job FROM jobs WHERE id = job_id;
    IF job.key IS NOT NULL THEN
        made := made || (job.key, was_in_progress, NULL, NULL, NULL)::unblock;
    END IF;
    IF job.awaited OR EXISTS (SELECT FROM waits WHERE parent = job_id)
        OR EXISTS (SELECT FROM children WHERE caller = job_id AND keep IS NOT NULL)
    THEN
        made := made || (NULL, NULL, job_id, job.retries, job.state)::unblock;
    END IF;
    IF job.has_follow_up AND job.state <> 'completed' THEN
        made := made || make_follow_up(job_id);
    END IF;
    IF job.caller IS NOT NULL THEN
        made := made || report(job_id);
    END IF;
    IF job.parents_left > 0 THEN
        DELETE FROM waits WHERE parent = ANY (job.parents) AND dependant = job_id;
    END IF;
    IF job.parents IS NOT NULL AND job.state = 'completed' THEN
        made := made || unpin(job_id, job.parents);
    ELSIF job.parents IS NOT NULL THEN
        WITH changed AS (
            UPDATE pins SET ended = true WHERE parent = ANY (job.parents) AND dependant = job_id
            RETURNING parent, overdue
        )
        SELECT made || looks(ARRAY(SELECT parent FROM changed WHERE overdue)) INTO made;
    END IF;
    RETURN made;
END $$;

-- Deletes the pins of a locked dependant. Returns the unblocks that let its parents be pruned.
CREATE FUNCTION {schema}.unpin(job_id uuid, parents uuid[]) RETURNS {schema}.unblock[]
LANGUAGE plpgsql {settings} AS $$
DECLARE
    made unblock[];
BEGIN
    WITH gone AS (
        DELETE FROM pins WHERE parent = ANY (parents) AND dependant = job_id
        RETURNING parent, overdue
    )
    SELECT looks(ARRAY(SELECT parent FROM gone WHERE overdue)) INTO made;
    RETURN made;
END $$;

-- The unblocks that look at these parents.
CREATE FUNCTION {schema}.looks(parents uuid[]) RETURNS {schema}.unblock[] LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT (NULL, NULL, id, NULL, NULL)::{schema}.unblock FROM unnest(parents) AS id);

-- Ends a locked job outside a settlement. Returns its unblocks.
CREATE FUNCTION {schema}.end_job(job_id uuid, new_state text, cause text, other uuid, keep bigint)
RETURNS {schema}.unblock[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    present bigint := now_ms();
    job record;
BEGIN
    SELECT is_in_progress(state, place, parents_left, finished_at) AS in_progress,
        state, queue, tenant, kind, priority
    INTO job FROM jobs WHERE id = job_id;
    IF job.tenant <> '' AND job.state = 'scheduled' THEN
        PERFORM list_by_tenant(ARRAY[job_id]);
    ELSIF job.tenant <> '' AND job.state <> 'waiting' THEN
        PERFORM note_lane('gone', job.queue, job.tenant, job.kind, job.priority);
    END IF;
    UPDATE jobs SET state = new_state, cancel_cause = cause, cancelled_by = other, place = NULL,
        finished_at = present, expires_at = present + keep,
        claimed_at = NULL, worker = NULL, exchange = NULL, cancelling = NULL, keep_after_cancel = NULL
    WHERE id = job_id;
    RETURN after_end(job_id, job.in_progress);
END $$;

-- Cancels a locked job that is pending. Returns its unblocks.
CREATE FUNCTION {schema}.cancel(job_id uuid, cause text, other uuid, keep bigint)
RETURNS {schema}.unblock[] LANGUAGE sql
RETURN {schema}.end_job(job_id, 'cancelled', cause, other, keep);

-- Cancels a locked job, or has its worker do that. Returns its unblocks, or null if nothing has changed.
CREATE FUNCTION {schema}.request_cancel(job_id uuid, cause text, other uuid, keep bigint)
RETURNS {schema}.unblock[] LANGUAGE plpgsql AS $$
BEGIN
    IF is_pending((SELECT state FROM jobs WHERE id = job_id)) THEN
        RETURN cancel(job_id, cause, other, keep);
    END IF;
    UPDATE jobs SET cancel_cause = coalesce(cancel_cause, cause), cancelling = worker, keep_after_cancel = keep,
        cancelled_by = CASE WHEN cancel_cause IS NULL THEN other ELSE cancelled_by END
    WHERE id = job_id AND coalesce(state = 'running' AND cancelling IS NULL, false);
    RETURN CASE WHEN FOUND THEN '{}'::unblock[] END;
END $$;

-- Puts a locked job, which waits for no parent, at the back of its key's line. One that has no key
-- goes straight through. at_once is false if it has had to wait for its parents.
CREATE FUNCTION {schema}.join_line(
    job_id uuid, at_once boolean, OUT made {schema}.unblock[], OUT woken text[]
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    job record;
BEGIN
    UPDATE jobs SET parents_left = NULL,
        place = CASE WHEN key IS NOT NULL THEN nextval('places') END,
        state = CASE WHEN key IS NULL THEN state_unblocked(state, due_at, created_at) ELSE state END
    WHERE id = job_id
    RETURNING key, queue::text, tenant, kind, priority INTO job;
    made := '{}';
    woken := '{}';
    IF job.key IS NOT NULL THEN
        made := ARRAY[(job.key, false, NULL, NULL, CASE WHEN at_once THEN 'enqueued' END)::unblock];
    ELSIF FOUND THEN
        woken := ARRAY[job.queue];
        IF job.tenant <> '' THEN
            PERFORM note_lane('ready', job.queue, job.tenant, job.kind, job.priority);
        END IF;
    END IF;
END $$;

-- Lets jobs through from the head of a key's line. Unless at_once, none is due before now.
CREATE FUNCTION {schema}.move_line(
    key_name text, freed boolean, at_once boolean, INOUT budget integer, INOUT woken text[],
    OUT done boolean
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    stored bigint := coalesce((SELECT in_progress FROM keys WHERE name = key_name), 0);
    counted bigint := greatest(stored, (freed IS TRUE)::integer) - (freed IS TRUE)::integer;
    last_place bigint := 0;
    head record;
BEGIN
    LOOP
        SELECT id, queue::text, place, key_limit, tenant, kind, priority INTO head FROM jobs
        WHERE key = key_name AND place > last_place ORDER BY place LIMIT 1;
        done := NOT FOUND OR counted >= greatest(head.key_limit, 1);
        EXIT WHEN done OR budget <= 0;
        PERFORM FROM jobs WHERE id = head.id AND coalesce(place = head.place, false)
        FOR NO KEY UPDATE SKIP LOCKED;
        EXIT WHEN NOT FOUND;
        UPDATE jobs SET state = state_unblocked(state, due_at, created_at), place = NULL,
            due_at = CASE WHEN at_once THEN due_at ELSE greatest(due_at, now_ms()) END
        WHERE id = head.id;
        IF head.tenant <> '' THEN
            PERFORM note_lane('ready', head.queue, head.tenant, head.kind, head.priority);
        END IF;
        counted := counted + 1;
        budget := budget - 1;
        last_place := head.place;
        woken := with_queues(woken, ARRAY[head.queue]);
    END LOOP;

    IF counted = stored THEN
        RETURN;
    ELSIF counted = 0 THEN
        DELETE FROM keys WHERE name = key_name;
    ELSE
        INSERT INTO keys VALUES (key_name, counted)
        ON CONFLICT (name) DO UPDATE SET in_progress = counted;
    END IF;
END $$;

-- Adds a queue, if there is one, to a list that has no repeats.
CREATE FUNCTION {schema}.with_queues(list text[], queue text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE RETURN CASE WHEN list @> queue THEN list ELSE list || queue END;

-- Tells a parent's dependants of its end. It had failed for those that waited through a retry.
-- With only_job, it tells no other.
CREATE FUNCTION {schema}.tell_dependants(
    ended {schema}.unblock, only_job uuid, INOUT budget integer, INOUT woken text[],
    OUT made {schema}.unblock[], OUT done boolean
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    wait record;
    job record;
    joined record;
    further unblock[];
    one unblock;
    -- The keys of dependants that were locked. Later ones must not get ahead of them in line.
    held_back text[] := '{}';
BEGIN
    made := '{}';
    done := true;
    FOR wait IN
        SELECT dependant, retries = ended.retries AND ended.state = 'completed' AS completed
        FROM waits WHERE parent = ended.parent AND retries <= ended.retries ORDER BY dependant
    LOOP
        CONTINUE WHEN wait.dependant < only_job;
        EXIT WHEN wait.dependant > only_job;
        IF budget <= 0 THEN
            done := false;
            RETURN;
        END IF;
        SELECT state, parents_left, keep_after_parent, key INTO job FROM jobs
        WHERE id = wait.dependant FOR NO KEY UPDATE SKIP LOCKED;
        -- One that was removed outside winddown is not waited for.
        IF NOT FOUND AND (SELECT true FROM jobs WHERE id = wait.dependant) THEN
            done := false;
            held_back := held_back
                || ARRAY(SELECT key::text FROM jobs WHERE id = wait.dependant AND key IS NOT NULL);
            CONTINUE;
        END IF;
        CONTINUE WHEN job.key = ANY (held_back);
        -- The dependant may have been cancelled, and even retried, before it was locked.
        DELETE FROM waits
        WHERE parent = ended.parent AND dependant = wait.dependant AND retries <= ended.retries;
        CONTINUE WHEN NOT FOUND;

        budget := budget - 1;
        IF NOT wait.completed AND job.keep_after_parent IS NOT NULL AND job.state = 'waiting' THEN
            budget := budget + 1 - steps_to_cancel(wait.dependant);
            further := cancel(wait.dependant, 'parent', ended.parent, job.keep_after_parent);
        ELSIF job.parents_left = 1 THEN
            joined := join_line(wait.dependant, false);
            further := joined.made;
            woken := with_queues(woken, joined.woken);
        ELSE
            UPDATE jobs SET parents_left = parents_left - 1
            WHERE id = wait.dependant AND parents_left > 1;
            CONTINUE;
        END IF;
        FOREACH one IN ARRAY further LOOP
            made := made || one;
        END LOOP;
    END LOOP;
END $$;

-- Makes sure that a parent's end will look for dependants, or that it can be pruned if it has
-- ended. Makes an unblock for its latest end, in case that missed a dependant.
CREATE FUNCTION {schema}.look_at_parent(job_id uuid, OUT made {schema}.unblock[], OUT done boolean)
LANGUAGE plpgsql {settings} AS $$
DECLARE
    job record;
BEGIN
    made := '{}';
    SELECT state, awaited, finished_at, expires_at, coalesce(retries, 0) AS retries INTO job
    FROM jobs WHERE id = job_id FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        done := NOT EXISTS (SELECT FROM jobs WHERE id = job_id);
        -- Its removal had to wait for a new dependant, and made an unblock for it. A child holds no such lock.
        IF done AND EXISTS (SELECT FROM children WHERE caller = job_id AND keep IS NOT NULL) THEN
            made := made || (NULL, NULL, job_id, 2147483647, 'cancelled')::unblock;
        END IF;
        RETURN;
    END IF;
    done := true;
    IF job.finished_at IS NOT NULL THEN
        IF job.expires_at IS NULL THEN
            UPDATE jobs SET expires_at = finished_at WHERE id = job_id;
        END IF;
        made := made || (NULL, NULL, job_id, job.retries, job.state)::unblock;
        RETURN;
    END IF;
    IF job.awaited IS NULL THEN
        UPDATE jobs SET awaited = true WHERE id = job_id;
    END IF;
    IF job.retries > 0 THEN
        made := made || (NULL, NULL, job_id, job.retries - 1, 'failed')::unblock;
    END IF;
END $$;

-- Runs unblocks, and then those that they make, and stores what is left. blocked is how many were
-- left because of locks.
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
        made := '{}';
        done := true;
        IF one.state = 'post' THEN
            addressees := addressees || one.parent;
        ELSIF one.state = 'ready' AND allowed > 0 THEN
            woken := with_queues(woken, ARRAY(SELECT queue::text FROM jobs WHERE id = one.parent));
        ELSIF budget <= 0 THEN
            done := false;
        ELSIF one.key IS NOT NULL THEN
            SELECT * INTO budget, woken, done
            FROM move_line(one.key, one.freed, one.state IS NOT NULL, budget, woken);
            one.freed := false;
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
