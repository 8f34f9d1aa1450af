-- A job is due at its due_time, or if that is null, after its delay. The planner inlines this.
CREATE FUNCTION {schema}.plain_rows(
    ids uuid[], queues text[], kinds text[], args text[], options text[], priorities smallint[],
    due_times bigint[], delays bigint[], present bigint
) RETURNS TABLE (
    id uuid, queue text, kind text, job_args text, job_options text, priority smallint,
    created_at bigint, due_at bigint, state text
) LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT id, queue, kind, job_args, job_options, priority, present,
        coalesce(due_time, present + delay),
        CASE WHEN coalesce(due_time, present + delay) > present THEN 'scheduled' ELSE 'ready' END
    FROM (
        SELECT unnest(ids), unnest(queues), unnest(kinds), unnest(args), unnest(options),
            unnest(priorities), unnest(due_times), unnest(delays)
    ) AS job (id, queue, kind, job_args, job_options, priority, due_time, delay);
END;

-- Stores jobs that have no unique key, parents or key.
CREATE FUNCTION {schema}.enqueue(
    ids uuid[], queues text[], kinds text[], args text[], options text[], priorities smallint[],
    due_times bigint[], delays bigint[], in_application boolean
) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    present bigint := now_ms();
BEGIN
    -- ON CONFLICT adds a third to the cost of a row, and only a retry needs it. But doing without
    -- takes a subtransaction, and an application's transaction could gather too many of those.
    IF cardinality(ids) >= 100 AND NOT in_application THEN
        BEGIN
            INSERT INTO jobs (id, queue, kind, args, options, priority, created_at, due_at, state)
            SELECT * FROM plain_rows(
                ids, queues, kinds, args, options, priorities, due_times, delays, present
            );
            RETURN;
        EXCEPTION WHEN unique_violation THEN
            -- Go on below.
        END;
    END IF;
    INSERT INTO jobs (id, queue, kind, args, options, priority, created_at, due_at, state)
    SELECT * FROM plain_rows(
        ids, queues, kinds, args, options, priorities, due_times, delays, present
    )
    ON CONFLICT (id) DO NOTHING;
END $$;

CREATE FUNCTION {schema}.find_job(job uuid) RETURNS SETOF {schema}.jobs
LANGUAGE plpgsql {settings} AS $$
BEGIN
    RETURN QUERY SELECT * FROM jobs WHERE id = job;
END $$;

-- The state that a job reads as.
CREATE FUNCTION {schema}.reads_as(state text, due_at bigint, present bigint) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN state = 'scheduled' AND due_at <= present THEN 'ready' ELSE state END;

-- The state of a job that has nothing left to wait for but its time.
CREATE FUNCTION {schema}.state_when_due(due_at bigint) RETURNS text LANGUAGE sql VOLATILE
RETURN CASE WHEN due_at > {schema}.now_ms() THEN 'scheduled' ELSE 'ready' END;

-- Whether a job in this state has neither started nor ended.
CREATE FUNCTION {schema}.is_pending(state text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN coalesce(state IN ('waiting', 'scheduled', 'ready'), false);

-- Notifies each queue whose transaction has ended, and returns the transactions that have not.
CREATE FUNCTION {schema}.send_hints(channel text, queues text[], transactions bigint[])
RETURNS bigint[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    still_open bigint[] := ARRAY(
        SELECT id FROM unnest(transactions) AS id
        WHERE NOT pg_visible_in_snapshot(id::text::xid8, pg_current_snapshot())
    );
BEGIN
    PERFORM pg_notify(channel, hint.queue)
    FROM unnest(queues, transactions) AS hint (queue, id) WHERE hint.id <> ALL (still_open);
    RETURN still_open;
END $$;
