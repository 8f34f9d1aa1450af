-- Tenants' settings, the room that they leave, and how tenants are read.

-- The opening time of a paused tenant's lanes.
CREATE FUNCTION {schema}.never() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN 9223372036854775807;

-- No other lane is closed for more milliseconds than this, so a clock that was set back shows.
CREATE FUNCTION {schema}.longest_closing() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN 60000;

CREATE FUNCTION {schema}.has_setting(own {schema}.tenant_settings, present bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN own.weight <> 1 OR own.paused OR coalesce(own.held_until > present, false)
    OR own.concurrency IS NOT NULL OR own.rate_jobs IS NOT NULL;

-- As configure_queue. setting may also be 'weight', or 'hold': until the time in amount, or else for
-- the period. No claim locks these rows, so this neither waits for one nor holds one up.
CREATE FUNCTION {schema}.configure_tenant(
    queue_name text, tenant_name text, setting text, amount bigint, period bigint
) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    present bigint := now_ms();
    own tenant_settings;
BEGIN
    INSERT INTO tenant_settings AS stored (queue, tenant) VALUES (queue_name, tenant_name)
    ON CONFLICT (queue, tenant) DO UPDATE SET paused = stored.paused RETURNING * INTO own;

    IF setting = 'weight' THEN
        own.weight := amount;
    ELSIF setting = 'hold' THEN
        own.held_until := greatest(own.held_until, coalesce(amount, present + period));
    ELSIF setting = 'paused' THEN
        own.paused := amount = 1;
        own.held_until := CASE WHEN own.paused THEN own.held_until END;
    ELSIF setting = 'concurrency' THEN
        own.concurrency := amount;
    ELSIF (own.rate_jobs, own.rate_period) IS DISTINCT FROM (amount, period) THEN
        own.rate_jobs := amount;
        own.rate_period := period;
        PERFORM forget_claims(queue_name, tenant_name, never());
    END IF;

    IF has_setting(own, present) THEN
        UPDATE tenant_settings SET weight = own.weight, paused = own.paused, held_until = own.held_until,
            concurrency = own.concurrency, rate_jobs = own.rate_jobs, rate_period = own.rate_period
        WHERE queue = queue_name AND tenant = tenant_name;
    ELSE
        DELETE FROM tenant_settings WHERE queue = queue_name AND tenant = tenant_name;
    END IF;
    IF setting NOT IN ('weight', 'hold') THEN
        PERFORM note_room(queue_name, tenant_name);
    END IF;
END $$;

-- How many more jobs a tenant may start; null if there is no limit. If it may start none, opens_at
-- says when to look again. period is that of its rate.
CREATE TYPE {schema}.allowance AS (jobs bigint, opens_at bigint, period bigint);

-- usual is the settings of the tenant's queue.
CREATE FUNCTION {schema}.allowance_of(
    queue_name text, tenant_name text, usual {schema}.queue_settings, present bigint
) RETURNS {schema}.allowance LANGUAGE plpgsql STABLE AS $$
DECLARE
    latest bigint := present + longest_closing();
    own record;
    rate record;
    room numeric;
BEGIN
    SELECT * INTO own FROM tenant_settings WHERE queue = queue_name AND tenant = tenant_name;
    IF own.paused THEN
        RETURN (0, never(), NULL)::allowance;
    ELSIF own.held_until > present THEN
        RETURN (0, least(own.held_until, latest), NULL)::allowance;
    END IF;
    IF own.rate_jobs IS NULL THEN
        own.rate_jobs := usual.tenant_rate_jobs;
        own.rate_period := usual.tenant_rate_period;
    END IF;
    IF own.rate_jobs IS NOT NULL THEN
        rate := rate_use(queue_name, tenant_name, present);
        room := own.rate_jobs - rate.used;
        IF room <= 0 THEN
            latest := least(latest, rate.lapses_at, present + own.rate_period + ahead_wait());
            RETURN (0, latest, own.rate_period)::allowance;
        END IF;
    END IF;
    own.concurrency := coalesce(own.concurrency, usual.tenant_concurrency);
    IF own.concurrency IS NOT NULL AND tenant_name = '' THEN
        room := least(room, own.concurrency - (
            SELECT coalesce(sum((
                SELECT count(*) FROM jobs WHERE worker = workers.id AND queue = queue_name AND tenant = ''
            )), 0) FROM workers
        ));
    ELSIF own.concurrency IS NOT NULL THEN
        room := least(room, own.concurrency - count_of_tenant(queue_name, 'running', tenant_name)::numeric);
    END IF;
    IF room <= 0 THEN
        RETURN (0, latest, NULL)::allowance;
    END IF;
    RETURN (room, NULL, CASE WHEN own.rate_jobs IS NOT NULL THEN own.rate_period END)::allowance;
END $$;

-- Says that runs of these tenants have ended, and returns whether a limit counted them.
--
-- A named tenant gets an arrival even if it has no limit. It may be given one, and be closed, before
-- this transaction commits.
CREATE FUNCTION {schema}.free_room(queue_name text, names text[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    named text[] := array_remove(names, '');
BEGIN
    IF named <> '{}' THEN
        INSERT INTO arrivals (queue, event, tenants, kinds, priorities)
        VALUES (queue_name, 'room', named, '{}', array_fill(0, ARRAY[cardinality(named)]));
    END IF;
    RETURN EXISTS (
        SELECT FROM queue_settings
        WHERE name = queue_name AND coalesce(concurrency, tenant_concurrency) IS NOT NULL
    ) OR EXISTS (
        SELECT FROM tenant_settings
        WHERE queue = queue_name AND tenant = ANY (names) AND concurrency IS NOT NULL
    );
END $$;

-- How many jobs of a named tenant are stored in a state.
CREATE FUNCTION {schema}.count_of_tenant(queue_name text, wanted text, tenant_name text) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT count(*) FROM jobs
        WHERE tenant <> '' AND queue = queue_name AND state = wanted AND tenant = tenant_name
    );
END $$;

-- The first named tenants, from this one on, that have a job stored in a state.
CREATE FUNCTION {schema}.tenants_in_state(queue_name text, wanted text, first text, most bigint)
RETURNS TABLE (name text) LANGUAGE plpgsql STABLE AS $$
BEGIN
    name := (
        SELECT tenant FROM jobs
        WHERE tenant <> '' AND queue = queue_name AND state = wanted AND tenant >= first
        ORDER BY tenant LIMIT 1
    );
    FOR passed IN 1..most LOOP
        EXIT WHEN name IS NULL;
        RETURN NEXT;
        name := (
            SELECT tenant FROM jobs
            WHERE tenant <> '' AND queue = queue_name AND state = wanted AND tenant > name
            ORDER BY tenant LIMIT 1
        );
    END LOOP;
END $$;

CREATE FUNCTION {schema}.read_tenants(queue_name text, first text, most bigint) RETURNS TABLE (
    name text, weight integer, paused boolean, held_until bigint, concurrency bigint, rate_jobs bigint,
    rate_period bigint, backlog bigint, running bigint
) LANGUAGE plpgsql STABLE {settings} AS $$
#variable_conflict use_column
DECLARE
    present bigint := now_ms();
    pending CONSTANT text[] := '{waiting, scheduled, ready}';
BEGIN
    RETURN QUERY
    SELECT page.name, least(greatest(weight, 1), 1000), coalesce(paused, false),
        CASE WHEN held_until > present THEN held_until END, concurrency, rate_jobs, rate_period,
        (SELECT sum(count_of_tenant(queue_name, state, page.name))::bigint FROM unnest(pending) AS state),
        count_of_tenant(queue_name, 'running', page.name)
    FROM (
        (
            SELECT tenant AS name FROM tenant_settings AS own
            WHERE queue = queue_name AND tenant >= first AND has_setting(own, present)
            ORDER BY tenant LIMIT most
        )
        UNION SELECT used.name COLLATE "C" FROM unnest(pending || 'running'::text) AS state,
            tenants_in_state(queue_name, state, first, most) AS used
        ORDER BY 1 LIMIT most
    ) AS page LEFT JOIN LATERAL (
        SELECT * FROM tenant_settings WHERE queue = queue_name AND tenant = page.name LIMIT 1
    ) AS own ON true
    ORDER BY page.name;
END $$;

-- The highest ids of a tenant's jobs, up to and including top. It jumps from one queue and state
-- to the next. Comparing rows keeps the planner from choosing the primary key.
CREATE FUNCTION {schema}.ids_of_tenant(
    tenant_name text, only_queue text, states text[], top uuid, most integer
) RETURNS uuid[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    ids uuid[] := '{}';
    queue_name text := coalesce(only_queue, '');
    stored text;
BEGIN
    LOOP
        stored := '';
        LOOP
            stored := (
                SELECT state FROM jobs WHERE tenant <> '' AND queue = queue_name AND state > stored
                ORDER BY state LIMIT 1
            );
            EXIT WHEN stored IS NULL;
            CONTINUE WHEN states <> '{}'
                AND NOT states && ARRAY[state_at(stored, 0, 0), state_at(stored, 1, 0)];
            ids := ARRAY(
                SELECT unnest(ids) UNION (
                    SELECT id FROM jobs
                    WHERE tenant <> '' AND queue = queue_name AND state = stored
                        AND tenant >= tenant_name AND (tenant, id) <= (tenant_name, top)
                    ORDER BY tenant DESC, id DESC LIMIT most
                )
                ORDER BY 1 DESC LIMIT most
            );
        END LOOP;
        EXIT WHEN only_queue IS NOT NULL;
        queue_name := (SELECT queue FROM jobs WHERE tenant <> '' AND queue > queue_name ORDER BY 1 LIMIT 1);
        EXIT WHEN queue_name IS NULL;
    END LOOP;
    RETURN ids;
END $$;

-- Removes ended holds, and claims that no longer count.
CREATE FUNCTION {schema}.prune_limits(present bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ended tid[] := ARRAY(
        SELECT ctid FROM tenant_settings WHERE held_until <= present
        ORDER BY held_until LIMIT most_parts() FOR UPDATE SKIP LOCKED
    );
BEGIN
    DELETE FROM tenant_settings AS own WHERE ctid = ANY (ended) AND NOT has_setting(own, present);
    UPDATE tenant_settings SET held_until = NULL WHERE ctid = ANY (ended);
    DELETE FROM recent_claims WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM recent_claims WHERE claims > 0 AND expires_at <= present
        ORDER BY expires_at LIMIT most_parts() FOR UPDATE SKIP LOCKED
    ));
END $$;
