-- Whether a job in this final state must stay for a dependant.
CREATE FUNCTION {schema}.is_pinned(job_id uuid, state text) RETURNS boolean
LANGUAGE plpgsql {settings} AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pins WHERE parent = job_id AND (state = 'completed' OR NOT ended));
END $$;

-- Hides a locked parent from later prunes, until one of the pins that keep it ends or goes.
-- Returns false if no such pin could be locked, and null if a trigger keeps the parent as it is.
CREATE FUNCTION {schema}.mark_overdue(job_id uuid) RETURNS boolean
LANGUAGE plpgsql {settings} AS $$
DECLARE
    completed boolean := (SELECT state = 'completed' FROM jobs WHERE id = job_id);
    pin tid := (
        SELECT ctid FROM pins WHERE parent = job_id AND (completed OR NOT ended)
        LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
    );
BEGIN
    IF pin IS NULL THEN
        RETURN false;
    END IF;
    UPDATE pins SET overdue = true WHERE ctid = pin;
    UPDATE jobs SET expires_at = NULL WHERE id = job_id;
    RETURN nullif(FOUND, false);
END $$;

-- As mark_overdue, but returns null for a rejection too. That costs a subtransaction.
CREATE FUNCTION {schema}.try_mark_overdue(job_id uuid) RETURNS boolean
LANGUAGE plpgsql {settings} AS $$
DECLARE
    context text;
BEGIN
    RETURN mark_overdue(job_id);
EXCEPTION WHEN OTHERS OR assert_failure THEN
    GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
    IF NOT is_rejection(SQLSTATE, context) THEN
        RAISE;
    END IF;
    RAISE LOG 'winddown could not mark the pinned job %: %', job_id, SQLERRM;
    RETURN NULL;
END $$;

-- Deletes locked jobs that are final, with their rows in other tables, and remembers the ids
-- of those that are under ten minutes old. Returns the unblocks that let their parents be pruned,
-- and those that delete the rest of a very large mailbox.
CREATE FUNCTION {schema}.delete_jobs(tids tid[]) RETURNS {schema}.unblock[]
LANGUAGE plpgsql {settings} AS $$
DECLARE
    remembered CONSTANT bigint := 600000;
    present bigint := now_ms();
    made unblock[];
    followed uuid[];
    with_mail uuid[];
BEGIN
    WITH gone AS (
        DELETE FROM jobs WHERE ctid = ANY (tids)
        RETURNING id, created_at, state, parents, args_bytes, entries, tenant, has_follow_up, message_count
    ), unlisted AS (
        DELETE FROM tenant_jobs WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM tenant_jobs WHERE tenant = gone.tenant AND job = gone.id)
            FROM gone WHERE tenant <> ''
        ))
    ), their_ids AS (
        INSERT INTO removed SELECT id, least(created_at, present) + remembered FROM gone
        WHERE created_at > present - remembered
        ON CONFLICT DO NOTHING
    ), their_args AS (
        DELETE FROM long_args
        WHERE job = ANY (ARRAY(SELECT id FROM gone WHERE args_bytes IS NOT NULL))
    ), their_entries AS (
        DELETE FROM journal WHERE job = ANY (ARRAY(SELECT id FROM gone WHERE entries IS NOT NULL))
    )
    SELECT ARRAY(
        SELECT unnest(unpin(ARRAY(SELECT id FROM unnest(parents)), parents)) FROM gone
        WHERE parents IS NOT NULL AND state <> 'completed'
    ), array_agg(id) FILTER (WHERE has_follow_up), array_agg(id) FILTER (WHERE message_count IS NOT NULL)
    INTO made, followed, with_mail FROM gone;
    IF followed IS NOT NULL THEN
        DELETE FROM follow_ups WHERE job = ANY (followed);
    END IF;
    IF with_mail IS NOT NULL AND delete_messages(with_mail, most_parts()) = most_parts() THEN
        made := made || ARRAY(
            SELECT delivery(id) FROM unnest(with_mail) AS id
            WHERE (SELECT true FROM messages WHERE job = id LIMIT 1)
        );
    END IF;
    RETURN made;
END $$;

-- Deletes the record of a unique key if it names this job. Fails if a transaction has locked it.
CREATE FUNCTION {schema}.forget_holder(name text, job_id uuid) RETURNS boolean
LANGUAGE plpgsql {settings} AS $$
BEGIN
    DELETE FROM unique_keys WHERE ctid = (
        SELECT ctid FROM unique_keys WHERE key = name AND holder = job_id FOR UPDATE SKIP LOCKED
    );
    RETURN NOT EXISTS (SELECT FROM unique_keys WHERE key = name AND holder = job_id);
END $$;

-- Locks the jobs whose time has passed. cut is true if their parts were too many to take them all.
CREATE FUNCTION {schema}.lock_expired(most bigint, spared uuid[], OUT tids tid[], OUT cut boolean)
LANGUAGE plpgsql {settings} AS $$
DECLARE
    present bigint := now_ms();
BEGIN
    SELECT coalesce(array_agg(tid) FILTER (WHERE fits), '{}'), NOT bool_and(fits) INTO tids, cut
    FROM (
        SELECT tid, sum(parts) OVER (ROWS UNBOUNDED PRECEDING) - parts < most_parts() AS fits FROM (
            SELECT ctid AS tid, count_parts(state, entries, message_count, parents) AS parts FROM jobs
            WHERE expires_at <= present AND id NOT IN (SELECT unnest(spared))
            ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED
        ) AS expired
    ) AS weighed;
END $$;

-- Takes those that must stay out of some locked jobs, and deletes the unique keys of the rest.
-- A job is revived if its state was set back outside winddown.
CREATE FUNCTION {schema}.sort_expired(INOUT tids tid[], OUT pinned uuid[], OUT revived uuid[])
LANGUAGE plpgsql {settings} AS $$
DECLARE
    -- Later than the locks, so that it sees the pins of all who held these jobs before.
    with_pins boolean := EXISTS (SELECT FROM pins);
    kept tid[] := '{}';
    job record;
BEGIN
    FOR job IN
        SELECT * FROM (
            SELECT ctid AS tid, id, state, unique_key,
                with_pins AND (SELECT true FROM pins WHERE parent = id LIMIT 1) AS has_pins
            FROM jobs WHERE ctid = ANY (tids) OFFSET 0
        ) AS expired WHERE has_pins OR unique_key IS NOT NULL OR is_unfinished(state)
    LOOP
        IF is_unfinished(job.state) THEN
            revived := revived || job.id;
        ELSIF job.has_pins IS TRUE AND is_pinned(job.id, job.state) THEN
            pinned := pinned || job.id;
        ELSIF job.unique_key IS NULL OR forget_holder(job.unique_key, job.id) THEN
            CONTINUE;
        END IF;
        kept := kept || job.tid;
    END LOOP;
    IF kept <> '{}' THEN
        tids := ARRAY(SELECT unnest(tids) EXCEPT SELECT unnest(kept));
    END IF;
END $$;

-- As delete_jobs, but one by one, leaving those whose removal is rejected.
CREATE FUNCTION {schema}.delete_each(tids tid[]) RETURNS {schema}.unblock[]
LANGUAGE plpgsql {settings} AS $$
DECLARE
    made unblock[] := '{}';
    one tid;
    context text;
BEGIN
    FOREACH one IN ARRAY tids LOOP
        BEGIN
            made := made || delete_jobs(ARRAY[one]);
        EXCEPTION WHEN OTHERS OR assert_failure THEN
            GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
            IF NOT is_rejection(SQLSTATE, context) THEN
                RAISE;
            END IF;
            RAISE LOG 'winddown could not prune job %: %',
                (SELECT id FROM jobs WHERE ctid = one), SQLERRM;
        END;
    END LOOP;
    RETURN made;
END $$;

-- Hides a locked job from prunes for an hour. Returns false if that is rejected.
CREATE FUNCTION {schema}.postpone(job_id uuid) RETURNS boolean LANGUAGE plpgsql {settings} AS $$
DECLARE
    context text;
BEGIN
    UPDATE jobs SET expires_at = now_ms() + 3600000 WHERE id = job_id;
    RETURN FOUND;
EXCEPTION WHEN OTHERS OR assert_failure THEN
    GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
    IF NOT is_rejection(SQLSTATE, context) THEN
        RAISE;
    END IF;
    RETURN false;
END $$;

-- Prunes jobs. Those that it passes over count too, so that a full batch never looks like the last.
CREATE FUNCTION {schema}.prune_expired(
    most bigint, spared uuid[], one_by_one boolean, OUT pruned bigint, OUT stuck uuid[]
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    expired record := lock_expired(most, spared);
    sorted record := sort_expired(expired.tids);
    made unblock[];
    kept uuid[];
    parent_id uuid;
    marked boolean;
BEGIN
    -- Deleting a pin may wait for a prune that has marked it. So that two never wait for each other,
    -- the marking comes last. The unblocks are only stored, as a worker that has their lock may be
    -- waiting for a marked pin too.
    made := CASE WHEN one_by_one THEN delete_each(sorted.tids) ELSE delete_jobs(sorted.tids) END;
    PERFORM store_unblocks(made);
    pruned := cardinality(sorted.tids) + coalesce(cardinality(sorted.revived), 0);
    -- A trigger can also keep a row without an error.
    kept := sorted.revived || ARRAY(SELECT id FROM jobs WHERE ctid = ANY (sorted.tids));
    FOREACH parent_id IN ARRAY coalesce(sorted.pinned, '{}') LOOP
        marked := CASE WHEN one_by_one THEN try_mark_overdue(parent_id) ELSE mark_overdue(parent_id) END;
        IF marked IS NULL THEN
            kept := kept || parent_id;
        END IF;
        IF marked IS NOT FALSE
            OR NOT is_pinned(parent_id, (SELECT state FROM jobs WHERE id = parent_id))
        THEN
            pruned := pruned + 1;
        END IF;
    END LOOP;
    stuck := ARRAY(SELECT job_id FROM unnest(kept) AS job_id WHERE NOT postpone(job_id));
    -- If locks kept it from every job, another call at once would get no further.
    IF expired.cut AND pruned > 0 THEN
        pruned := most;
    END IF;
END $$;

-- Deletes the unique keys whose windows have passed, and returns how many. Forgets removed ids too.
CREATE FUNCTION {schema}.prune_records(most bigint) RETURNS bigint LANGUAGE plpgsql {settings} AS $$
DECLARE
    present bigint := now_ms();
    tids tid[];
BEGIN
    DELETE FROM removed WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM removed WHERE expires_at <= present
        ORDER BY expires_at LIMIT most_parts() FOR UPDATE SKIP LOCKED
    ));
    tids := ARRAY(
        SELECT ctid FROM unique_keys WHERE expires_at <= present
        ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED
    );
    DELETE FROM unique_keys WHERE ctid = ANY (tids);
    RETURN cardinality(tids);
END $$;

-- stuck has the jobs that could be neither deleted nor postponed. The worker gives them back as
-- spared, so that its next calls pass over them.
CREATE FUNCTION {schema}.prune_jobs(
    most bigint, spared uuid[], OUT pruned bigint, OUT stuck uuid[], OUT woken text[]
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    context text;
BEGIN
    -- A deferred constraint would otherwise reject the whole call, at its commit.
    SET CONSTRAINTS ALL IMMEDIATE;
    woken := '{}';
    -- Stored unblocks may give parents back to be pruned.
    IF (SELECT id FROM unblocks ORDER BY id LIMIT 1) IS NOT NULL THEN
        woken := (resume_unblocks(woken)).woken;
    END IF;
    BEGIN
        SELECT * INTO pruned, stuck FROM prune_expired(most, spared, false);
    EXCEPTION WHEN OTHERS OR assert_failure THEN
        GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
        IF NOT is_rejection(SQLSTATE, context) THEN
            RAISE;
        END IF;
        SELECT * INTO pruned, stuck FROM prune_expired(most, spared, true);
    END;
    pruned := greatest(pruned, prune_records(most));
    PERFORM prune_limits(now_ms());
    -- Last, since claims wait for its locks.
    IF prune_lanes() THEN
        pruned := most;
    END IF;
END $$;
