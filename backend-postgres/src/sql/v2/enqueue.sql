-- A job is due at its due_time, or if that is null, after its delay; its time to start by is given
-- likewise. An array that is shorter than ids stands for nulls. The planner inlines this.
CREATE FUNCTION {schema}.plain_rows(
    ids uuid[], queues text[], kinds text[], args text[], options text[], priorities smallint[],
    due_times bigint[], delays bigint[], never_aheads boolean[], tenants text[], start_times bigint[],
    start_spans bigint[], present bigint
) RETURNS TABLE (
    id uuid, queue text, kind text, job_args text, job_options text, priority smallint,
    never_ahead boolean, created_at bigint, due_at bigint, state text, tenant text, start_by bigint
) LANGUAGE sql IMMUTABLE AS $$
    SELECT id, queue, kind, job_args, job_options, priority, never_ahead, present,
        coalesce(due_time, present + delay),
        CASE WHEN coalesce(due_time, present + delay) > present THEN 'scheduled' ELSE 'ready' END,
        coalesce(tenant, ''), coalesce(start_time, present + start_span)
    FROM (
        SELECT unnest(ids), unnest(queues), unnest(kinds), unnest(args), unnest(options),
            unnest(priorities), unnest(due_times), unnest(delays), unnest(never_aheads),
            unnest(tenants), unnest(start_times), unnest(start_spans)
    ) AS job (
        id, queue, kind, job_args, job_options, priority, due_time, delay, never_ahead,
        tenant, start_time, start_span
    )
$$;

-- For a call that has written nothing, because an earlier try had. That try may have been ended while
-- it waited for a synchronous standby, and only a commit that has written something waits for one.
CREATE FUNCTION {schema}.await_earlier_commits() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    unused uuid := gen_random_uuid();
BEGIN
    INSERT INTO removed VALUES (unused, 0);
    DELETE FROM removed WHERE id = unused;
END $$;

-- Takes back those of these jobs that were inserted at this time.
CREATE FUNCTION {schema}.take_back(ids uuid[], inserted_at bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH gone AS (
        DELETE FROM jobs WHERE id = ANY (ids) AND created_at = inserted_at RETURNING id, tenant
    ), unlisted AS (
        DELETE FROM tenant_jobs WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM tenant_jobs WHERE tenant = gone.tenant AND job = gone.id) FROM gone
        ))
    )
    DELETE FROM long_args WHERE job = ANY (ARRAY(SELECT id FROM gone));
END $$;

-- Stores jobs that have no unique key, parents, key, caller or follow-up. longest is the length of
-- the longest arguments.
CREATE FUNCTION {schema}.enqueue_plain(
    ids uuid[], queues text[], kinds text[], all_args text[], all_options text[],
    priorities smallint[], due_times bigint[], delays bigint[], never_aheads boolean[],
    tenants text[], start_times bigint[], start_spans bigint[], longest bigint, in_application boolean
) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    present bigint := now_ms();
    with_tenants boolean := array_remove(tenants, NULL) <> '{}';
    inserted boolean := false;
    remembered uuid[];
BEGIN
    -- ON CONFLICT adds a third to the cost of a row, and only a retry needs it. But doing without
    -- takes a subtransaction, which a few rows do not repay, and of which an application's transaction
    -- could gather too many.
    IF cardinality(ids) >= 16 AND NOT in_application THEN
        BEGIN
            INSERT INTO jobs (
                id, queue, kind, args, args_bytes, options, priority, never_ahead, created_at,
                due_at, state, tenant, start_by
            )
            SELECT id, queue, kind, args_in_row(job_args), bytes_apart(job_args), job_options,
                priority, never_ahead, created_at, due_at, state, tenant, start_by
            FROM plain_rows(
                ids, queues, kinds, all_args, all_options, priorities, due_times, delays,
                never_aheads, tenants, start_times, start_spans, present
            );
            IF longest > short_args() THEN
                INSERT INTO long_args
                SELECT * FROM (SELECT unnest(ids), unnest(all_args)) AS given (id, args)
                WHERE octet_length(args) > short_args();
            END IF;
            IF with_tenants THEN
                INSERT INTO tenant_jobs
                SELECT * FROM (SELECT unnest(tenants), unnest(ids)) AS given (tenant, id)
                WHERE tenant IS NOT NULL;
            END IF;
            inserted := true;
        EXCEPTION WHEN unique_violation THEN
            -- Go on below.
        END;
    END IF;

    IF NOT inserted AND longest <= short_args() THEN
        INSERT INTO jobs (
            id, queue, kind, args, options, priority, never_ahead, created_at, due_at, state, tenant,
            start_by
        )
        SELECT * FROM plain_rows(
            ids, queues, kinds, all_args, all_options, priorities, due_times, delays,
            never_aheads, tenants, start_times, start_spans, present
        )
        ON CONFLICT (id) DO NOTHING;
    ELSIF NOT inserted THEN
        WITH added AS (
            INSERT INTO jobs (
                id, queue, kind, args, args_bytes, options, priority, never_ahead, created_at,
                due_at, state, tenant, start_by
            )
            SELECT id, queue, kind, args_in_row(job_args), bytes_apart(job_args), job_options,
                priority, never_ahead, created_at, due_at, state, tenant, start_by
            FROM plain_rows(
                ids, queues, kinds, all_args, all_options, priorities, due_times, delays,
                never_aheads, tenants, start_times, start_spans, present
            )
            ON CONFLICT (id) DO NOTHING RETURNING id, args_bytes
        )
        INSERT INTO long_args
        SELECT * FROM (SELECT unnest(ids), unnest(all_args)) AS given (id, args)
        -- In coalesce() the list is hashed. As a join it would be a nested loop.
        WHERE coalesce(id IN (SELECT id FROM added WHERE args_bytes IS NOT NULL), false)
        ON CONFLICT (job) DO UPDATE SET args = excluded.args;
    END IF;

    IF with_tenants AND NOT inserted THEN
        PERFORM list_by_tenant(ARRAY(SELECT id FROM jobs WHERE id = ANY (ids) AND created_at = present));
    END IF;
    IF with_tenants THEN
        PERFORM note_lanes('ready', queues, tenants, kinds, priorities);
    END IF;

    -- After the insert, which may have waited for the very prune that removed them.
    remembered := ARRAY(SELECT id FROM removed WHERE id = ANY (ids));
    IF remembered <> '{}' THEN
        PERFORM take_back(remembered, present);
    END IF;
    IF NOT in_application AND pg_current_xact_id_if_assigned() IS NULL THEN
        PERFORM await_earlier_commits();
    END IF;
END $$;
