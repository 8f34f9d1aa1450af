-- How lanes are made, opened and deleted. A lane is the ready jobs of one queue, tenant, priority and
-- kind, without the suspects.
--
-- 1. A queue's lanes and rounds are changed only under its lock on turns.
-- 2. All else only adds to `arrivals`, in its own transaction, and so waits for no one.
-- 3. A lane is deleted only if it has no job in sight. A job that is committed later brings its
--    own arrival, so none is left without a lane.
-- 4. A job with no tenant makes no arrival. A claim that takes turns looks for those lanes itself.

-- How far one job moves its tenant's turn on. A weight of 1 takes a whole round.
CREATE FUNCTION {schema}.stride(weight integer) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN ceil(1048576::float8 / least(greatest(weight, 1), 1000))::bigint;

-- No sound lane is this far ahead of its round's turn.
CREATE FUNCTION {schema}.longest_lead() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN 1::bigint << 40;

-- The advisory lock of rule 1.
CREATE FUNCTION {schema}.turns_lock(queue_name text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN hashtextextended(queue_name, 'lanes'::regclass::oid::bigint);
END $$;

-- Adds an arrival for each queue in which these jobs have a tenant.
CREATE FUNCTION {schema}.note_lanes(
    what text, queues text[], names text[], their_kinds text[], their_priorities smallint[]
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO arrivals (queue, event, tenants, kinds, priorities)
    SELECT queue, what, array_agg(tenant), array_agg(kind), array_agg(priority) FROM (
        SELECT DISTINCT unnest(queues) COLLATE "C", unnest(names) COLLATE "C",
            unnest(their_kinds) COLLATE "C", unnest(their_priorities)
    ) AS lane (queue, tenant, kind, priority) WHERE tenant <> '' GROUP BY queue;
END $$;

-- Says that a job has become ready, or has ceased to be.
CREATE FUNCTION {schema}.note_lane(
    what text, queue_name text, tenant_name text, kind_name text, its_priority smallint
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO arrivals (queue, event, tenants, kinds, priorities)
    VALUES (queue_name, what, ARRAY[tenant_name], ARRAY[kind_name], ARRAY[its_priority]);
END $$;

-- Says that a tenant may have room again. whole_queue() stands for them all.
CREATE FUNCTION {schema}.note_room(queue_name text, tenant_name text) RETURNS void
LANGUAGE sql RETURN {schema}.note_lane('room', queue_name, tenant_name, NULL, NULL);

-- It looks from the lane's end, since claims leave dead entries at its head.
CREATE FUNCTION {schema}.has_jobs(
    queue_name text, tenant_name text, its_priority smallint, kind_name text
) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT due_at FROM jobs
        WHERE state = 'ready' AND queue = queue_name AND NOT suspect AND kind = kind_name
            AND tenant = tenant_name AND priority = its_priority
        ORDER BY due_at DESC LIMIT 1
    ) IS NOT NULL;
END $$;

-- A queue's round at one priority. One that is missing, or near the end of the numbers, starts afresh.
CREATE FUNCTION {schema}.round_of(queue_name text, its_priority smallint, OUT round {schema}.rounds)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO round FROM rounds
    WHERE queue = queue_name AND priority = its_priority AND turn BETWEEN 0 AND 1::bigint << 62;
    IF NOT FOUND THEN
        UPDATE lanes SET turn = 0 WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM lanes WHERE queue = queue_name AND opens_at = 0 AND priority = its_priority
            ORDER BY kind
        ));
        INSERT INTO rounds VALUES (queue_name, its_priority, 0, 0)
        ON CONFLICT (queue, priority) DO UPDATE SET turn = 0, newest = 0 RETURNING * INTO round;
    END IF;
END $$;

-- Records that a new lane has this turn.
CREATE FUNCTION {schema}.raise_newest(round {schema}.rounds, first_turn bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF first_turn > round.newest THEN
        UPDATE rounds SET newest = first_turn WHERE queue = round.queue AND priority = round.priority;
    END IF;
END $$;

-- Makes those of these lanes that are missing and have jobs.
CREATE FUNCTION {schema}.make_lanes(queue_name text, its_priority smallint, names text[], kinds text[])
RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    round record := round_of(queue_name, its_priority);
    first_turn bigint;
BEGIN
    WITH made AS (
        INSERT INTO lanes (queue, priority, tenant, kind, turn)
        SELECT queue_name, its_priority, given.*, round.turn + stride((
            SELECT weight FROM tenant_settings WHERE queue = queue_name AND tenant = given.tenant
        ))
        FROM unnest(names, kinds) AS given (tenant, kind)
        WHERE CASE WHEN (
            SELECT true FROM lanes WHERE queue = queue_name AND tenant = given.tenant
                AND priority = its_priority AND kind = given.kind
        ) IS NULL THEN has_jobs(queue_name, given.tenant, its_priority, given.kind) END
        ON CONFLICT DO NOTHING RETURNING turn
    )
    SELECT max(turn) INTO first_turn FROM made;
    PERFORM raise_newest(round, first_turn);
END $$;

-- Makes the lanes of the jobs with no tenant, for these kinds. It jumps from priority to priority.
CREATE FUNCTION {schema}.make_unnamed_lanes(queue_name text, kinds text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    missing record;
BEGIN
    FOR missing IN
        WITH RECURSIVE stretches (kind, priority) AS (
            SELECT unnest(kinds), -32768
            UNION ALL SELECT kind, (
                SELECT priority FROM jobs
                WHERE state = 'ready' AND queue = queue_name AND NOT suspect AND kind = stretches.kind
                    AND tenant = '' AND priority > stretches.priority
                ORDER BY priority LIMIT 1
            )::integer FROM stretches WHERE priority IS NOT NULL
        )
        SELECT kind, priority::smallint FROM stretches WHERE priority > -32768 AND (
            SELECT true FROM lanes
            WHERE queue = queue_name AND tenant = '' AND priority = stretches.priority AND kind = stretches.kind
        ) IS NULL
    LOOP
        PERFORM make_lanes(queue_name, missing.priority, '{""}', ARRAY[missing.kind]);
    END LOOP;
END $$;

-- Deletes the lanes of these tenants that have no jobs.
CREATE FUNCTION {schema}.delete_empty_lanes(queue_name text, names text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM lanes WHERE ctid = ANY (ARRAY(
        SELECT tid FROM (SELECT DISTINCT unnest(names)) AS given (name), LATERAL (
            SELECT ctid AS tid FROM lanes
            WHERE queue = queue_name AND tenant = name AND NOT has_jobs(queue, tenant, priority, kind) OFFSET 0
        ) AS empty
    ));
END $$;

-- Takes a tenant that has no room out of the order.
CREATE FUNCTION {schema}.close_tenant(
    queue_name text, tenant_name text, allowed {schema}.allowance, present bigint
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE lanes SET opens_at = allowed.opens_at
    WHERE queue = queue_name AND tenant = tenant_name AND coalesce(opens_at = 0, false);
    IF allowed.period IS NOT NULL THEN
        PERFORM redate_claims(queue_name, tenant_name, present + allowed.period + ahead_wait());
    END IF;
END $$;

-- The closed lanes of these tenants.
CREATE FUNCTION {schema}.closed_lanes(queue_name text, names text[]) RETURNS tid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT tid FROM (SELECT DISTINCT unnest(names)) AS given (name), LATERAL (
            SELECT ctid AS tid FROM lanes
            WHERE queue = queue_name AND tenant = name AND coalesce(opens_at > 0, false) OFFSET 0
        ) AS closed
    );
END $$;

-- Puts lanes back in the order. They keep their turns, and count as new.
CREATE FUNCTION {schema}.open_lanes(queue_name text, tids tid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    last record;
    round record;
BEGIN
    IF tids = '{}' THEN
        RETURN;
    END IF;
    FOR last IN
        WITH opened AS (UPDATE lanes SET opens_at = 0 WHERE ctid = ANY (tids) RETURNING priority, turn)
        SELECT priority, max(turn) AS turn FROM opened GROUP BY priority
    LOOP
        round := round_of(queue_name, last.priority);
        PERFORM raise_newest(round, least(round.turn + stride(1), last.turn));
    END LOOP;
END $$;

-- How many lanes open_due opens at once.
CREATE FUNCTION {schema}.most_opened() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 5000;

-- Opens a batch of the lanes whose opening time is this or earlier, or is so far ahead that the clock
-- must have been set back. Returns whether there may be more.
CREATE FUNCTION {schema}.open_due(queue_name text, latest bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := most_opened();
    too_far bigint := now_ms() + longest_closing();
    tids tid[] := ARRAY(
        (
            SELECT ctid FROM lanes WHERE queue = queue_name AND opens_at > 0 AND opens_at <= latest
            ORDER BY opens_at LIMIT batch
        ) UNION ALL (
            SELECT ctid FROM lanes
            WHERE queue = queue_name AND opens_at > 0 AND opens_at > too_far AND opens_at < never()
            ORDER BY opens_at LIMIT batch
        )
    );
BEGIN
    PERFORM open_lanes(queue_name, tids);
    RETURN cardinality(tids) >= batch;
END $$;

-- When the first of these queues' closed lanes opens.
CREATE FUNCTION {schema}.first_opening(queues text[]) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT min((
            SELECT opens_at FROM lanes WHERE queue = name AND opens_at > 0 AND opens_at < never()
            ORDER BY opens_at LIMIT 1
        )) FROM unnest(queues) AS name
    );
END $$;

-- Acts on a queue's oldest arrivals, and deletes them. The budget is in lanes. Returns what is left of
-- it; if that is 0 or less, there may be more to do.
CREATE FUNCTION {schema}.take_arrivals(queue_name text, budget bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    -- What an arrival costs at least.
    overhead CONSTANT integer := 20;
    tids tid[];
    spent bigint;
    noted record;
BEGIN
    SELECT array_agg(ctid), sum(cost) INTO tids, spent FROM (
        SELECT ctid, greatest(cardinality(priorities), overhead) AS cost,
            sum(greatest(cardinality(priorities), overhead)) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS total
        FROM arrivals WHERE queue = queue_name ORDER BY id LIMIT budget / overhead + 1
    ) AS oldest WHERE total - cost < budget;
    IF tids IS NULL THEN
        RETURN budget;
    END IF;
    FOR noted IN
        WITH taken AS (DELETE FROM arrivals WHERE ctid = ANY (tids) RETURNING *)
        SELECT event, CASE event WHEN 'ready' THEN priority END AS priority, array_agg(tenant) AS names,
            array_agg(kind) AS kinds
        FROM (
            SELECT DISTINCT event, unnest(tenants), unnest(priorities), unnest(kinds) FROM taken
        ) AS lane (event, tenant, priority, kind) GROUP BY 1, 2
    LOOP
        IF noted.event = 'ready' THEN
            PERFORM make_lanes(queue_name, noted.priority, noted.names, noted.kinds);
        ELSIF noted.event = 'gone' THEN
            PERFORM delete_empty_lanes(queue_name, noted.names);
        ELSE
            PERFORM open_lanes(queue_name, closed_lanes(queue_name, noted.names));
            IF whole_queue() = ANY (noted.names) THEN
                spent := spent + most_opened();
                IF open_due(queue_name, never() - 1) THEN
                    PERFORM note_room(queue_name, whole_queue());
                    spent := spent + budget;
                END IF;
            END IF;
        END IF;
    END LOOP;
    RETURN budget - spent;
END $$;

-- Does for some queues what their claims would, since there may be none. It waits for no lock.
-- It keeps each lock until the commit, so the queues share one budget. Returns whether that ran out.
CREATE FUNCTION {schema}.prune_lanes() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    budget bigint := 20000;
    queue_name text;
BEGIN
    FOR queue_name IN
        WITH RECURSIVE noted (queue) AS (
            SELECT '' COLLATE "C"
            UNION ALL SELECT (SELECT queue FROM arrivals WHERE queue > noted.queue ORDER BY 1 LIMIT 1)
            FROM noted WHERE queue IS NOT NULL
        )
        SELECT queue FROM (
            SELECT queue FROM noted WHERE queue <> ''
            UNION SELECT queue FROM rounds WHERE (
                SELECT true FROM lanes WHERE queue = rounds.queue AND tenant > '' ORDER BY tenant LIMIT 1
            ) IS NULL
        ) AS untidy ORDER BY random() LIMIT 100
    LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(turns_lock(queue_name));
        budget := take_arrivals(queue_name, budget);
        IF budget <= 0 THEN
            RETURN true;
        END IF;
        PERFORM delete_empty_lanes(queue_name, '{""}');
        DELETE FROM rounds WHERE queue = queue_name
            AND (SELECT true FROM lanes WHERE queue = queue_name ORDER BY tenant LIMIT 1) IS NULL;
    END LOOP;
    RETURN false;
END $$;
