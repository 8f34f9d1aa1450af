-- Whether a job in this final state must stay for a dependant.
CREATE FUNCTION {schema}.is_pinned(job_id uuid, state text) RETURNS boolean
LANGUAGE plpgsql {settings} AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pins WHERE parent = job_id AND (state = 'completed' OR NOT ended));
END $$;

-- Hides a locked parent from later prunes, until one of the pins that keep it ends or goes.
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
    RETURN true;
END $$;

-- Deletes locked jobs that are final, with their arguments, journals and pins. Returns the unblocks
-- that let their parents be pruned.
CREATE FUNCTION {schema}.delete_jobs(tids tid[]) RETURNS {schema}.unblock[]
LANGUAGE plpgsql {settings} AS $$
DECLARE
    made unblock[];
BEGIN
    WITH gone AS (
        DELETE FROM jobs WHERE ctid = ANY (tids) RETURNING id, state, parents, args_bytes, entries
    ), their_args AS (
        DELETE FROM long_args
        WHERE job = ANY (ARRAY(SELECT id FROM gone WHERE args_bytes IS NOT NULL))
    ), their_entries AS (
        DELETE FROM journal WHERE job = ANY (ARRAY(SELECT id FROM gone WHERE entries IS NOT NULL))
    )
    SELECT ARRAY(
        SELECT unnest(unpin(id, parents)) FROM gone
        WHERE parents IS NOT NULL AND state <> 'completed'
    ) INTO made;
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

CREATE FUNCTION {schema}.prune_jobs(most bigint, OUT pruned bigint, OUT woken text[])
LANGUAGE plpgsql {settings} AS $$
DECLARE
    present bigint := now_ms();
    tids tid[];
    with_parts boolean;
    left_over bigint := 0;
    with_pins boolean;
    kept tid[] := '{}';
    pinned uuid[] := '{}';
    job record;
BEGIN
    woken := '{}';
    -- Stored unblocks may give parents back to be pruned.
    IF (SELECT id FROM unblocks ORDER BY id LIMIT 1) IS NOT NULL THEN
        woken := (resume_unblocks(woken)).woken;
    END IF;

    SELECT coalesce(array_agg(ctid), '{}'), bool_or(has_parts) INTO tids, with_parts FROM (
        SELECT ctid, num_nonnulls(args_bytes, entries, parents) > 0 AS has_parts FROM jobs
        WHERE expires_at <= present ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED
    ) AS expired;
    -- It ends with the job that brings the entries and pins to remove to 20,000. Those left count as
    -- pruned, so that the worker comes back at once.
    IF with_parts THEN
        left_over := cardinality(tids);
        tids := ARRAY(
            SELECT tid FROM (
                SELECT tid, sum(parts) OVER (ORDER BY number) - parts AS earlier
                FROM unnest(tids) WITH ORDINALITY AS given (tid, number), LATERAL (
                    SELECT coalesce(entries, 0) + CASE state WHEN 'completed' THEN 0
                        ELSE coalesce(cardinality(parents), 0) END AS parts
                    FROM jobs WHERE ctid = tid
                ) AS weighed
            ) AS summed WHERE earlier < 20000
        );
        left_over := CASE WHEN cardinality(tids) < left_over THEN most - cardinality(tids) ELSE 0 END;
    END IF;
    -- Later statements, so that they see the pins of all who held these jobs before.
    with_pins := EXISTS (SELECT FROM pins);
    FOR job IN
        SELECT * FROM (
            SELECT ctid AS tid, id, state, unique_key,
                with_pins AND (SELECT true FROM pins WHERE parent = id LIMIT 1) AS has_pins
            FROM jobs WHERE ctid = ANY (tids) OFFSET 0
        ) AS expired WHERE has_pins OR unique_key IS NOT NULL
    LOOP
        IF job.has_pins IS TRUE AND is_pinned(job.id, job.state) THEN
            kept := kept || job.tid;
            pinned := pinned || job.id;
        ELSIF job.unique_key IS NOT NULL AND NOT forget_holder(job.unique_key, job.id) THEN
            kept := kept || job.tid;
        END IF;
    END LOOP;
    IF kept <> '{}' THEN
        tids := ARRAY(SELECT unnest(tids) EXCEPT SELECT unnest(kept));
    END IF;
    -- Deleting a pin may wait for a prune that has marked it. So that two never wait for each other,
    -- the marking comes last. The unblocks are only stored, as a worker that has their lock may be
    -- waiting for a marked pin too.
    IF with_parts THEN
        PERFORM run_unblocks(delete_jobs(tids), 0, woken);
    ELSE
        DELETE FROM jobs WHERE ctid = ANY (tids);
    END IF;
    -- A job that has just been unpinned counts too, so that a full batch never looks like the last.
    pruned := cardinality(tids) + left_over + (
        SELECT count(*) FROM unnest(pinned) AS parent (job_id)
        WHERE mark_overdue(job_id) OR NOT is_pinned(job_id, (SELECT state FROM jobs WHERE id = job_id))
    );

    tids := ARRAY(
        SELECT ctid FROM unique_keys WHERE expires_at <= present
        ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED
    );
    DELETE FROM unique_keys WHERE ctid = ANY (tids);
    pruned := greatest(pruned, cardinality(tids));
END $$;
