-- Does for all its jobs at once what `admit` does for each, once that has taken its locks. It changes nothing,
-- and added is null, if a job is stored already, or may end another job or itself as it comes in.
--
-- joined has the unblocks for the lines, and unended the parents from earlier calls that have to be looked at.
CREATE FUNCTION {schema}.admit_together(
    new_jobs {schema}.given_job[], present bigint,
    OUT added uuid[], OUT collided uuid[], OUT holders uuid[], OUT joined {schema}.unblock[], OUT unended uuid[],
    OUT with_tenants boolean
) LANGUAGE plpgsql AS $$
DECLARE
    batch record;
    -- By the id of each parent that is stored: its retries, or -1 if it has ended. This can be searched quickly.
    stored jsonb;
    named uuid[];
    has_failure boolean;
BEGIN
    SELECT array_agg(id) AS ids, bool_or(unique_key IS NOT NULL) AS has_unique,
        bool_or(parents IS NOT NULL) AS has_parents, bool_or(tenant IS NOT NULL) AS has_tenants,
        bool_and(num_nonnulls(keep_replaced, max_wait, caller, follow_up_kind) = 0
            AND coalesce(unique_window > 0, true)) AS is_simple
    INTO batch FROM unnest(new_jobs);
    IF batch.is_simple IS NOT TRUE OR EXISTS (SELECT FROM jobs WHERE id = ANY (batch.ids))
        OR EXISTS (SELECT FROM removed WHERE id = ANY (batch.ids))
    THEN
        RETURN;
    END IF;
    collided := '{}';
    holders := '{}';
    unended := '{}';
    with_tenants := batch.has_tenants;

    IF batch.has_unique THEN
        SELECT coalesce(array_agg(id ORDER BY number), '{}'), coalesce(array_agg(holder ORDER BY number), '{}')
        INTO collided, holders FROM (
            SELECT id, ordinality AS number, coalesce(
                -- Most keys are new, and so have a lapsed window. This spares them the call.
                CASE WHEN (
                    SELECT coalesce(expires_at > present, true) FROM unique_keys WHERE key = given.unique_key
                ) THEN holder_of(unique_key, present) END,
                nullif(first_value(id) OVER (PARTITION BY unique_key COLLATE "C" ORDER BY ordinality), id)
            ) AS holder
            FROM unnest(new_jobs) WITH ORDINALITY AS given WHERE unique_key IS NOT NULL
        ) AS met WHERE holder IS NOT NULL;
    END IF;
    IF collided <> '{}' THEN
        -- In coalesce() the list is hashed. As a join it would be a nested loop.
        new_jobs := ARRAY(
            SELECT given FROM unnest(new_jobs) AS given WHERE coalesce(id NOT IN (SELECT unnest(collided)), false)
        );
    END IF;
    IF batch.has_parents THEN
        named := ARRAY(SELECT DISTINCT unnest(parents) FROM unnest(new_jobs));
        -- One statement, or a parent could fail between two and be taken for completed.
        SELECT jsonb_object_agg(id, CASE WHEN finished_at IS NULL THEN coalesce(retries, 0) ELSE -1 END),
            coalesce(array_agg(id) FILTER (WHERE finished_at IS NULL), '{}'),
            bool_or(state IN ('failed', 'cancelled'))
        INTO stored, unended, has_failure FROM jobs WHERE id = ANY (named);
        IF has_failure THEN
            RETURN;
        END IF;
    END IF;

    WITH inserted AS (
        INSERT INTO jobs (
            id, queue, kind, args, args_bytes, options, priority, never_ahead, created_at, due_at, state, place,
            unique_key, key, key_limit, parents, parents_left, keep_after_parent, awaited, tenant, start_by
        )
        SELECT id, queue, kind, args_in_row(args), bytes_apart(args), options, priority, never_ahead, present, due,
            CASE WHEN key IS NULL AND waits_for IS NULL THEN state_unblocked('waiting', due, present)
                ELSE 'waiting' END,
            CASE WHEN key IS NOT NULL AND waits_for IS NULL THEN nextval('places') END,
            CASE WHEN unique_window IS NULL THEN unique_key END, key, key_limit, parents, waits_for,
            keep_after_parent, CASE WHEN id IN (SELECT unnest(named)) THEN true END, coalesce(tenant, ''),
            coalesce(start_time, present + start_span)
        FROM (
            SELECT *, coalesce(due_time, present + delay) AS due, CASE WHEN parents IS NOT NULL THEN nullif(
                (SELECT count(*) FROM unnest(parents) AS parent WHERE stored -> parent::text IS DISTINCT FROM '-1'), 0
            ) END AS waits_for FROM unnest(new_jobs) OFFSET 0
        ) AS given
        ON CONFLICT (id) DO NOTHING RETURNING id, key, place
    )
    SELECT coalesce(array_agg(id), '{}'),
        coalesce(array_agg((key, false, NULL, NULL, 'enqueued')::unblock) FILTER (WHERE place IS NOT NULL), '{}')
    INTO added, joined FROM inserted;
    -- An earlier try has stored the others just now.
    IF cardinality(added) < cardinality(new_jobs) THEN
        -- Their rows do not say that this call's jobs wait for them.
        unended := unended || ARRAY(
            SELECT unnest(named) INTERSECT SELECT id FROM unnest(new_jobs) EXCEPT SELECT unnest(added)
        );
        PERFORM lock_parents(unended);
        new_jobs := ARRAY(
            SELECT given FROM unnest(new_jobs) AS given WHERE coalesce(id IN (SELECT unnest(added)), false)
        );
    END IF;

    INSERT INTO long_args SELECT id, args FROM unnest(new_jobs) WHERE bytes_apart(args) IS NOT NULL
    ON CONFLICT (job) DO UPDATE SET args = excluded.args;
    IF batch.has_unique THEN
        PERFORM take_unique_keys(array_agg(unique_key), array_agg(id), array_agg(present + unique_window))
        FROM unnest(new_jobs);
    END IF;
    IF batch.has_parents THEN
        WITH ties AS (
            SELECT parent, id, coalesce((stored ->> parent::text)::integer, 0) AS retries
            FROM unnest(new_jobs), unnest(parents) AS parent
        ), pinned AS (
            INSERT INTO pins (parent, dependant) SELECT parent, id FROM ties
            ON CONFLICT (parent, dependant) DO UPDATE SET ended = false
        )
        INSERT INTO waits SELECT * FROM ties WHERE retries >= 0;
    END IF;
    IF batch.has_tenants AND stored IS NOT NULL THEN
        PERFORM note_lanes(
            'ready', array_agg(queue::text), array_agg(tenant::text), array_agg(kind::text),
            array_agg(priority::smallint)
        ) FROM jobs WHERE id = ANY (added) AND coalesce(parents IS NOT NULL AND state = 'ready', false);
    END IF;
END $$;
