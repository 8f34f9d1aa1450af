CREATE TYPE {schema}.given_job AS (
    id uuid, queue text, kind text, args text, options text, priority smallint,
    due_time bigint, delay bigint, never_ahead boolean,
    unique_key text, unique_window bigint, keep_replaced bigint,
    key text, key_limit bigint, parents uuid[], keep_after_parent bigint,
    tenant text, start_time bigint, start_span bigint, max_wait bigint,
    caller uuid, report_name text, keep_after_caller bigint,
    follow_up_queue text, follow_up_kind text, follow_up_args text, follow_up_options text,
    follow_up_priority smallint, follow_up_never_ahead boolean
);

-- Locks unique keys, in an order that two calls agree on. One that is new gets a lapsed window.
--
-- This may wait for an application's transaction, so it comes before any lock that a worker needs.
CREATE FUNCTION {schema}.lock_unique_keys(names text[]) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    INSERT INTO unique_keys
    SELECT name, '00000000-0000-0000-0000-000000000000', 0
    FROM unnest(names) AS name WHERE name IS NOT NULL GROUP BY name ORDER BY name COLLATE "C"
    ON CONFLICT (key) DO UPDATE SET holder = unique_keys.holder WHERE false;
END $$;

-- Gives each of these locked unique keys its holder, and the end of its window. It passes over nulls.
CREATE FUNCTION {schema}.take_unique_keys(names text[], holders uuid[], window_ends bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO unique_keys SELECT * FROM unnest(names, holders, window_ends) AS given (name) WHERE name IS NOT NULL
    ON CONFLICT (key) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at;
END $$;

-- Whether the job that took a unique key still holds it. until is the end of its window. It is stable, so that
-- it sees the job as its caller has seen the key.
CREATE FUNCTION {schema}.holds(holder uuid, until bigint, present bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(until > present, (SELECT finished_at IS NULL AND cancelling IS NULL FROM jobs WHERE id = holder));
END $$;

CREATE FUNCTION {schema}.holder_of(name text, present bigint) RETURNS uuid LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT holder FROM unique_keys WHERE key = name AND holds(holder, expires_at, present));
END $$;

-- The first of these parents that has failed or been cancelled.
CREATE FUNCTION {schema}.first_failure(ids uuid[]) RETURNS uuid LANGUAGE plpgsql {settings} AS $$
BEGIN
    RETURN (
        SELECT parent FROM unnest(ids) WITH ORDINALITY AS given (parent, number)
        WHERE (SELECT state FROM jobs WHERE id = parent) IN ('failed', 'cancelled')
        ORDER BY number LIMIT 1
    );
END $$;

-- Makes a job that is new or retried wait for its parents, and then for its key. The caller keeps
-- the parents from being deleted, and has to look at those that are returned as awaited.
CREATE FUNCTION {schema}.wait_for_parents(
    job_id uuid, ids uuid[], keep bigint, OUT made {schema}.unblock[], OUT awaited uuid[]
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    failure uuid;
    their_retries integer[];
BEGIN
    -- One statement, or a parent could fail between two and be taken for completed.
    SELECT (array_agg(id ORDER BY number) FILTER (WHERE state IN ('failed', 'cancelled')))[1],
        coalesce(array_agg(id) FILTER (WHERE finished_at IS NULL), '{}'),
        array_agg(coalesce(retries, 0)) FILTER (WHERE finished_at IS NULL)
    INTO failure, awaited, their_retries
    FROM unnest(ids) WITH ORDINALITY AS given (parent, number), LATERAL (
        SELECT id, state, finished_at, retries FROM jobs WHERE id = parent LIMIT 1
    ) AS stored;

    INSERT INTO pins (parent, dependant) SELECT unnest(ids), job_id
    ON CONFLICT (parent, dependant) DO UPDATE SET ended = false;
    IF failure IS NOT NULL AND keep IS NOT NULL THEN
        made := cancel(job_id, 'parent', failure, keep);
        awaited := '{}';
        RETURN;
    END IF;
    IF awaited = '{}' THEN
        made := (join_line(job_id, true)).made;
        RETURN;
    END IF;
    INSERT INTO waits SELECT unnest(awaited), job_id, unnest(their_retries);
    UPDATE jobs SET parents_left = cardinality(wait_for_parents.awaited) WHERE id = job_id;
    made := '{}';
END $$;

-- Keeps stored parents from being deleted, and refuses one that is unknown. This lock is in the way
-- of no claim or settlement, and pruning skips it.
CREATE FUNCTION {schema}.lock_parents(ids uuid[]) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    missing uuid := (
        SELECT parent FROM unnest(ids) AS parent
        WHERE (SELECT true FROM jobs WHERE id = parent FOR KEY SHARE) IS NULL LIMIT 1
    );
BEGIN
    IF missing IS NOT NULL THEN
        RAISE '%', missing USING ERRCODE = 'WD002';
    END IF;
END $$;

-- It overwrites what a job of the same id may have left, if that was removed outside winddown.
CREATE FUNCTION {schema}.store_follow_up(given {schema}.given_job) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM follow_ups WHERE job = given.id;
    INSERT INTO follow_ups VALUES (
        given.id, given.follow_up_queue, given.follow_up_kind, given.follow_up_priority,
        given.follow_up_never_ahead IS TRUE, given.follow_up_options, given.follow_up_args
    );
END $$;

-- Stores jobs, as if one by one. The collisions are the pairs of collided and holders. It fails after
-- waiting lock_wait milliseconds for a lock; that is null in an application's transaction. For
-- ticks, a unique key's window begins when the job was due.
CREATE FUNCTION {schema}.admit(
    new_jobs {schema}.given_job[], lock_wait bigint, ticks boolean,
    OUT collided uuid[], OUT holders uuid[], OUT woken text[]
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    in_application boolean := lock_wait IS NULL;
    budget integer := CASE WHEN in_application THEN 0 ELSE full_budget() END;
    has record;
    names text[];
    replacing text[];
    unlocked jsonb;
    present bigint;
    job given_job;
    is_new boolean;
    other uuid;
    due bigint;
    latest bigint;
    with_tenants boolean := false;
    added uuid[] := '{}';
    unended uuid[] := '{}';
    admitted record;
    together record;
    singly given_job[];
    -- Each job's unique key, as a place in the next three. Those are written at the end, since a row that
    -- one transaction changes again and again gets slower each time.
    slots integer[];
    slot integer;
    taken_keys text[];
    takers uuid[];
    window_ends bigint[];
    passed integer := 0;
    -- The unblocks of the jobs that have joined a line. They go before any end that could move it.
    joined unblock[] := '{}';
    made unblock[] := '{}';
    one unblock;
    ended unblock[];
    -- Those of the job's caller, if that is to cancel it. -1 if the caller has ended already.
    caller_retries integer;
BEGIN
    collided := '{}';
    holders := '{}';
    woken := '{}';
    IF NOT in_application THEN
        PERFORM set_config('lock_timeout', lock_wait::text, true);
    END IF;
    -- A statement takes time to start, even if it finds nothing.
    SELECT bool_or(unique_key IS NOT NULL) AS unique_keys, bool_or(parents IS NOT NULL) AS parents,
        bool_or(caller IS NOT NULL) AS callers
    INTO has FROM unnest(new_jobs);
    -- A child that is left out needs neither its unique key nor its parents.
    IF has.callers AND (has.unique_keys OR has.parents) THEN
        new_jobs := ARRAY(
            SELECT given FROM unnest(new_jobs) AS given
            WHERE caller IS NULL OR (SELECT true FROM jobs WHERE id = given.id) OR NOT has_reported(id, caller)
        );
    END IF;
    IF has.unique_keys THEN
        SELECT array_agg(unique_key), array_agg(unique_key) FILTER (WHERE keep_replaced IS NOT NULL)
        INTO names, replacing FROM unnest(new_jobs) AS given
        WHERE unique_key IS NOT NULL AND (SELECT true FROM jobs WHERE id = given.id) IS NULL
            AND (SELECT true FROM removed WHERE id = given.id) IS NULL;
        PERFORM lock_unique_keys(names) WHERE names IS NOT NULL;
    END IF;
    IF has.parents THEN
        -- The parents of the jobs that are new, in order, but for those that come earlier in this call.
        PERFORM lock_parents(ARRAY(
            WITH fresh AS (
                SELECT id, parents, ordinality AS rank
                FROM unnest(new_jobs) WITH ORDINALITY AS given
                WHERE (SELECT true FROM jobs WHERE id = given.id) IS NULL
                    AND (SELECT true FROM removed WHERE id = given.id) IS NULL
            ), mentions AS (
                SELECT parent, rank, number, true AS as_parent
                FROM fresh, unnest(parents) WITH ORDINALITY AS named (parent, number)
                UNION ALL SELECT id, rank + 1, 0, false FROM fresh
            )
            SELECT parent FROM (
                SELECT DISTINCT ON (parent) * FROM mentions ORDER BY parent, rank, number
            ) AS first WHERE as_parent ORDER BY rank, number
        ));
    END IF;
    present := now_ms();
    IF in_application AND replacing IS NOT NULL THEN
        unlocked := lock_holders(replacing, present);
    END IF;

    singly := new_jobs;
    IF NOT ticks THEN
        together := admit_together(new_jobs, present);
        IF together.added IS NOT NULL THEN
            singly := '{}';
            SELECT together.added, together.collided, together.holders, together.joined, together.unended,
                together.with_tenants
            INTO added, collided, holders, joined, unended, with_tenants;
        END IF;
    END IF;
    IF has.unique_keys AND cardinality(singly) > 0 THEN
        slots := ARRAY(
            SELECT dense_rank() OVER (ORDER BY unique_key COLLATE "C") FROM unnest(singly) WITH ORDINALITY
            ORDER BY ordinality
        );
        taken_keys := array_fill(NULL::text, ARRAY[cardinality(slots)]);
        takers := array_fill(NULL::uuid, ARRAY[cardinality(slots)]);
        window_ends := array_fill(NULL::bigint, ARRAY[cardinality(slots)]);
    END IF;
    FOREACH job IN ARRAY singly LOOP
        passed := passed + 1;
        slot := slots[passed];
        SELECT replaced INTO other FROM jobs WHERE id = job.id
        UNION ALL SELECT NULL FROM removed WHERE id = job.id;
        is_new := NOT FOUND;
        IF is_new AND job.caller IS NOT NULL THEN
            is_new := NOT has_reported(job.id, job.caller);
        END IF;
        latest := present + job.max_wait;
        IF is_new AND job.unique_key IS NOT NULL THEN
            other := CASE WHEN takers[slot] IS NULL THEN holder_of(job.unique_key, present)
                WHEN holds(takers[slot], window_ends[slot], present) THEN takers[slot] END;
            IF other IS NOT NULL AND job.keep_replaced IS NULL THEN
                is_new := false;
                IF job.caller IS NOT NULL THEN
                    one := post_report(job.caller, job.report_name, job.id, 'cancelled', 'replaced', other, NULL);
                    made := made || one;
                END IF;
            ELSIF other IS NOT NULL THEN
                ended := NULL;
                IF joined <> '{}' THEN
                    SELECT done.budget, done.woken INTO budget, woken
                    FROM sift_unblocks(ARRAY(SELECT DISTINCT unnest(joined)), budget, woken) AS done;
                    joined := '{}';
                END IF;
                IF latest IS NOT NULL THEN
                    latest := least(
                        latest, (SELECT latest_due FROM jobs WHERE id = other AND is_pending(state) AND history IS NULL)
                    );
                END IF;
                IF NOT in_application THEN
                    PERFORM lock_holder(other);
                    ended := replace_holder(other, job.id, job.keep_replaced);
                ELSIF NOT unlocked ? other::text THEN
                    ended := replace_holder(other, job.id, job.keep_replaced);
                ELSE
                    INSERT INTO replacements VALUES (job.id, other, job.keep_replaced);
                END IF;
                IF ended IS NULL THEN
                    other := NULL;
                ELSE
                    SELECT done.budget, done.woken INTO budget, woken
                    FROM sift_unblocks(ended, budget, woken) AS done;
                END IF;
            END IF;
        END IF;
        IF other IS NOT NULL THEN
            collided := collided || job.id;
            holders := holders || other;
        END IF;
        CONTINUE WHEN NOT is_new;

        due := least(coalesce(job.due_time, present + job.delay), latest);
        IF job.unique_key IS NOT NULL THEN
            taken_keys[slot] := job.unique_key;
            takers[slot] := job.id;
            window_ends[slot] := least(present, CASE WHEN ticks THEN due END) + job.unique_window;
        END IF;
        caller_retries := 0;
        IF job.keep_after_caller IS NOT NULL THEN
            caller_retries := coalesce(
                (SELECT coalesce(retries, 0) FROM jobs WHERE id = job.caller AND finished_at IS NULL), -1
            );
        END IF;
        INSERT INTO jobs (
            id, queue, kind, args, args_bytes, options, priority, never_ahead, created_at, due_at,
            state, place,
            unique_key, replaced, key, key_limit, parents, keep_after_parent, tenant, start_by, latest_due,
            caller, has_follow_up
        ) VALUES (
            job.id, job.queue, job.kind, args_in_row(job.args), bytes_apart(job.args), job.options,
            job.priority, job.never_ahead, present, due,
            CASE WHEN job.key IS NULL AND job.parents IS NULL AND caller_retries >= 0
                THEN state_when_due(due) ELSE 'waiting' END,
            CASE WHEN job.key IS NOT NULL AND job.parents IS NULL THEN nextval('places') END,
            CASE WHEN job.unique_window IS NULL THEN job.unique_key END,
            other, job.key, job.key_limit, job.parents, job.keep_after_parent,
            coalesce(job.tenant, ''), coalesce(job.start_time, present + job.start_span), latest,
            job.caller, nullif(job.follow_up_kind IS NOT NULL, false)
        ) ON CONFLICT (id) DO NOTHING;
        CONTINUE WHEN NOT FOUND;

        added := added || job.id;
        with_tenants := with_tenants OR job.tenant IS NOT NULL;
        IF bytes_apart(job.args) IS NOT NULL THEN
            INSERT INTO long_args VALUES (job.id, job.args)
            ON CONFLICT ON CONSTRAINT long_args_pkey DO UPDATE SET args = excluded.args;
        END IF;
        IF job.follow_up_kind IS NOT NULL THEN
            PERFORM store_follow_up(job);
        END IF;
        IF job.caller IS NOT NULL THEN
            INSERT INTO children VALUES (job.id, job.caller, job.report_name, job.keep_after_caller, caller_retries)
            ON CONFLICT (child) DO UPDATE
            SET caller = excluded.caller, name = excluded.name, keep = excluded.keep, retries = excluded.retries;
            IF job.keep_after_caller IS NOT NULL AND caller_retries >= 0 THEN
                unended := unended || job.caller;
            END IF;
        END IF;
        IF caller_retries < 0 THEN
            INSERT INTO pins (parent, dependant) SELECT unnest(job.parents), job.id ON CONFLICT DO NOTHING;
            FOREACH one IN ARRAY cancel(job.id, 'caller', job.caller, job.keep_after_caller) LOOP
                made := made || one;
            END LOOP;
        ELSIF job.parents IS NOT NULL THEN
            admitted := wait_for_parents(job.id, job.parents, job.keep_after_parent);
            FOREACH other IN ARRAY admitted.awaited LOOP
                unended := unended || other;
            END LOOP;
            FOREACH one IN ARRAY admitted.made LOOP
                IF one.state = 'enqueued' THEN
                    joined := joined || one;
                ELSE
                    made := made || one;
                END IF;
            END LOOP;
        ELSIF job.key IS NOT NULL THEN
            joined := joined || (job.key, false, NULL, NULL, 'enqueued')::unblock;
        END IF;
    END LOOP;
    IF takers IS NOT NULL THEN
        PERFORM take_unique_keys(taken_keys, takers, window_ends);
    END IF;
    IF with_tenants THEN
        PERFORM list_by_tenant(added);
        PERFORM note_lanes('ready', array_agg(queue), array_agg(tenant), array_agg(kind), array_agg(priority))
        FROM unnest(new_jobs) WHERE key IS NULL AND parents IS NULL;
    END IF;

    IF unended <> '{}' THEN
        -- No one else can see the parents of this call yet, so they need no unblock.
        UPDATE jobs SET awaited = true
        WHERE id = ANY (ARRAY(SELECT unnest(unended) INTERSECT SELECT unnest(added)));
        unended := ARRAY(SELECT unnest(unended) EXCEPT SELECT unnest(added) ORDER BY 1);
        PERFORM lock_briefly(unended[:budget]);
    END IF;
    -- None of these ends a job in progress, so each is needed only once.
    IF cardinality(joined) + cardinality(made) + cardinality(unended) > 0 THEN
        made := ARRAY(SELECT DISTINCT unnest(joined)) || ARRAY(SELECT DISTINCT unnest(made)) || looks(unended);
        woken := (sift_unblocks(made, budget, woken)).woken;
    END IF;
    IF NOT in_application AND pg_current_xact_id_if_assigned() IS NULL THEN
        PERFORM await_earlier_commits();
    END IF;
END $$;

-- Locks those of these jobs that it can within lock_timeout, so that fewer unblocks have to be stored.
CREATE FUNCTION {schema}.lock_briefly(ids uuid[]) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    busy uuid[] := ARRAY(
        SELECT job_id FROM unnest(ids) AS job_id
        WHERE (SELECT true FROM jobs WHERE id = job_id FOR NO KEY UPDATE SKIP LOCKED) IS NULL
    );
BEGIN
    IF busy <> '{}' THEN
        PERFORM try_jobs(busy);
    END IF;
END $$;

-- Enqueues the jobs of schedules, which follow each other in new_jobs, and counts those that have fired. It gives
-- way to a transaction that has one of their unique keys, since it would otherwise hold up the worker's rescues.
CREATE FUNCTION {schema}.fire(
    new_jobs {schema}.given_job[], sizes bigint[], names text[], read_timings text[], read_ats bigint[],
    new_ats bigint[], OUT fired bigint, OUT woken text[]
) LANGUAGE plpgsql {settings} SET lock_timeout = '50ms' AS $$
DECLARE
    lock_wait bigint := 50;
    passed integer := 0;
    ticks given_job[];
    began timestamptz := clock_timestamp();
BEGIN
    fired := 0;
    woken := '{}';
    FOR n IN 1..cardinality(names) LOOP
        -- Each may wait for the lock on unblocks, while the earlier ones keep their locks.
        EXIT WHEN fired > 0 AND clock_timestamp() >= began + interval '500 ms';
        ticks := new_jobs[passed + 1:passed + sizes[n]];
        passed := passed + sizes[n];
        BEGIN
            UPDATE schedules SET next_at = new_ats[n]
            WHERE name = names[n] AND coalesce(timing = read_timings[n] AND next_at = read_ats[n], false);
            CONTINUE WHEN NOT FOUND;
            woken := woken || (admit(ticks, lock_wait, true)).woken || ARRAY(SELECT DISTINCT queue FROM unnest(ticks));
            fired := fired + 1;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            -- The earlier ones may hold locks that workers need.
            lock_wait := 1;
            PERFORM set_config('lock_timeout', '1', true);
        END;
    END LOOP;
END $$;
