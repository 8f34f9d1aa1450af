-- setting is 'paused', 'concurrency', 'rate', 'tenant_concurrency' or 'tenant_rate'. amount is 1 or 0
-- for the first, and otherwise a number of jobs, or null for no limit.
CREATE FUNCTION {schema}.configure_queue(
    queue_name text, setting text, amount bigint, period bigint
) RETURNS void LANGUAGE plpgsql {settings} AS $$
BEGIN
    -- This locks the row, whether or not it was there.
    INSERT INTO queue_settings (name) VALUES (queue_name)
    ON CONFLICT (name) DO UPDATE SET paused = queue_settings.paused WHERE false;

    IF setting = 'paused' THEN
        UPDATE queue_settings SET paused = amount = 1 WHERE name = queue_name;
    ELSIF setting = 'concurrency' THEN
        UPDATE queue_settings SET concurrency = amount WHERE name = queue_name;
    ELSIF setting = 'tenant_concurrency' THEN
        UPDATE queue_settings SET tenant_concurrency = amount WHERE name = queue_name;
        PERFORM note_room(queue_name, whole_queue());
    ELSIF setting = 'tenant_rate' THEN
        UPDATE queue_settings SET tenant_rate_jobs = amount, tenant_rate_period = period
        WHERE name = queue_name
            AND (tenant_rate_jobs, tenant_rate_period) IS DISTINCT FROM (amount, period);
        IF FOUND THEN
            DELETE FROM recent_claims AS recent WHERE queue = queue_name AND tenant <> whole_queue() AND (
                SELECT rate_jobs FROM tenant_settings WHERE queue = queue_name AND tenant = recent.tenant
            ) IS NULL;
            PERFORM note_room(queue_name, whole_queue());
        END IF;
    ELSE
        UPDATE queue_settings SET rate_jobs = amount, rate_period = period
        WHERE name = queue_name AND (rate_jobs, rate_period) IS DISTINCT FROM (amount, period);
        IF FOUND THEN
            PERFORM forget_claims(queue_name, whole_queue(), never());
        END IF;
    END IF;
    DELETE FROM queue_settings
    WHERE name = queue_name AND NOT paused
        AND num_nonnulls(concurrency, rate_jobs, tenant_concurrency, tenant_rate_jobs) = 0;
END $$;

-- Waits only a moment, since a lock's holder may be sending a reply to a frozen worker.
CREATE FUNCTION {schema}.await_queues(names text[]) RETURNS void
LANGUAGE plpgsql {settings} SET lock_timeout = '500ms' AS $$
BEGIN
    PERFORM FROM queue_settings WHERE name = ANY (names) AND NOT paused
    ORDER BY name FOR NO KEY UPDATE;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    -- The caller claims nothing from those that are still locked.
END $$;

-- Cuts each limit to what its queue's settings allow, with none ahead of a limit, and keeps others
-- from claiming there until the commit. heeded has the queues whose settings it found, and rated
-- those whose claims must be recorded.
CREATE FUNCTION {schema}.apply_limits(
    queues text[], INOUT limits bigint[], INOUT aheads bigint[], OUT heeded text[],
    OUT rated text[], INOUT pause bigint
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    settings queue_settings;
    present bigint;
    room numeric;
BEGIN
    heeded := '{}';
    rated := '{}';
    PERFORM await_queues(queues);
    present := now_ms();
    FOR want IN 1..cardinality(aheads) LOOP
        SELECT * INTO settings FROM queue_settings WHERE name = queues[want] AND NOT paused
        FOR NO KEY UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            SELECT * INTO settings FROM queue_settings WHERE name = queues[want];
            CONTINUE WHEN NOT FOUND;
            heeded := heeded || queues[want];
            limits[want] := 0;
            aheads[want] := 0;
            pause := least(pause, CASE WHEN NOT settings.paused THEN pause_when_locked() END);
            CONTINUE;
        END IF;

        heeded := heeded || queues[want];
        CONTINUE WHEN settings.concurrency IS NULL AND settings.rate_jobs IS NULL;
        room := limits[want];
        aheads[want] := 0;
        IF settings.concurrency IS NOT NULL THEN
            -- A worker's record stays for as long as it holds a job.
            room := least(room, settings.concurrency - (
                SELECT sum((
                    SELECT count(*) FROM jobs WHERE worker = workers.id AND queue = settings.name
                )) FROM workers
            ));
        END IF;
        IF settings.rate_jobs IS NOT NULL THEN
            PERFORM redate_claims(settings.name, whole_queue(), present + settings.rate_period);
            room := least(room, settings.rate_jobs - (rate_use(settings.name, whole_queue(), present)).used);
            rated := rated || queues[want];
        END IF;
        limits[want] := greatest(room, 0);
    END LOOP;
END $$;

-- Counts the jobs that an exchange has claimed against their queues' rates.
CREATE FUNCTION {schema}.record_claims(
    rated text[], worker_id uuid, exchange_number bigint, present bigint
) RETURNS void LANGUAGE plpgsql {settings} AS $$
BEGIN
    PERFORM count_claims(name, whole_queue(), claimed, present, rate_period)
    FROM queue_settings, LATERAL (
        SELECT count(*) AS claimed FROM jobs
        WHERE worker = worker_id AND queue = name AND exchange = exchange_number
    ) AS taken WHERE name = ANY (rated) AND claimed > 0;
END $$;

-- When a rate that keeps ready jobs of these queues from being claimed will next allow one. It
-- is judged as of the claim, since what has lapsed after that must be tried at once.
CREATE FUNCTION {schema}.rate_reopens(queues text[], present bigint) RETURNS bigint
LANGUAGE plpgsql {settings} AS $$
BEGIN
    RETURN (
        SELECT min(lapses_at) FROM queue_settings, rate_use(name, whole_queue(), present)
        WHERE name = ANY (queues) AND NOT paused AND rate_jobs IS NOT NULL AND used >= rate_jobs
            AND (SELECT true FROM jobs WHERE state = 'ready' AND queue = name LIMIT 1)
    );
END $$;

-- The first of the queues that have scheduled or ready jobs, some of them twice. first_due is 0 for ready ones.
-- This and the next two jump from one stretch of an index to the next, and so cost the same however long those are.
CREATE FUNCTION {schema}.queues_with_jobs(most bigint DEFAULT NULL) RETURNS TABLE (name text, first_due bigint)
LANGUAGE plpgsql {settings} AS $$
BEGIN
    -- One statement, so that a job which is made ready meanwhile is not missed.
    RETURN QUERY WITH RECURSIVE scheduled AS (
        (SELECT queue, due_at FROM jobs WHERE state = 'scheduled' ORDER BY queue, due_at LIMIT 1)
        UNION ALL SELECT next.* FROM scheduled AS last, LATERAL (
            SELECT queue, due_at FROM jobs WHERE state = 'scheduled' AND queue > last.queue
            ORDER BY queue, due_at LIMIT 1
        ) AS next
    ), ready AS (
        (SELECT queue FROM jobs WHERE state = 'ready' ORDER BY queue LIMIT 1)
        UNION ALL SELECT next.* FROM ready AS last, LATERAL (
            SELECT queue FROM jobs WHERE state = 'ready' AND queue > last.queue ORDER BY queue LIMIT 1
        ) AS next
    )
    SELECT queue::text, greatest(due_at, 0) FROM scheduled UNION ALL SELECT queue::text, 0 FROM ready LIMIT most;
END $$;

-- The first stretches of a queue in jobs_ready.
CREATE FUNCTION {schema}.ready_stretches(queue_name text, most bigint)
RETURNS TABLE (suspects boolean, kind_name text) LANGUAGE plpgsql {settings} AS $$
BEGIN
    FOREACH suspects IN ARRAY ARRAY[false, true] LOOP
        kind_name := '';
        WHILE most > 0 LOOP
            kind_name := (
                SELECT kind FROM jobs
                WHERE state = 'ready' AND queue = queue_name AND suspect = suspects
                    AND kind > kind_name
                ORDER BY kind LIMIT 1
            );
            EXIT WHEN kind_name IS NULL;
            most := most - 1;
            RETURN NEXT;
        END LOOP;
    END LOOP;
END $$;

-- The earliest due time of a queue's jobs that read as ready.
CREATE FUNCTION {schema}.oldest_ready(queue_name text) RETURNS bigint
LANGUAGE plpgsql {settings} AS $$
DECLARE
    present bigint := now_ms();
    oldest bigint := (
        SELECT due_at FROM jobs WHERE state = 'scheduled' AND queue = queue_name AND due_at <= present
        ORDER BY due_at LIMIT 1
    );
    stretch record;
    head record;
    last record;
BEGIN
    FOR stretch IN SELECT * FROM ready_stretches(queue_name, 2147483647) LOOP
        SELECT ''::text AS tenant, 32767 AS priority INTO last;
        LOOP
            -- The tenant's next priority, or else the next tenant.
            SELECT * INTO head FROM ((
                SELECT tenant::text, priority::integer, due_at FROM jobs
                WHERE state = 'ready' AND queue = queue_name AND suspect = stretch.suspects
                    AND kind = stretch.kind_name AND tenant = last.tenant AND priority < last.priority
                ORDER BY jobs.priority DESC, due_at LIMIT 1
            ) UNION ALL (
                SELECT tenant, priority, due_at FROM jobs
                WHERE state = 'ready' AND queue = queue_name AND suspect = stretch.suspects
                    AND kind = stretch.kind_name AND tenant > last.tenant
                ORDER BY tenant, priority DESC, due_at LIMIT 1
            )) AS next LIMIT 1;
            EXIT WHEN NOT FOUND;
            oldest := least(oldest, head.due_at);
            last.tenant := head.tenant;
            last.priority := head.priority;
        END LOOP;
    END LOOP;
    RETURN oldest;
END $$;

CREATE FUNCTION {schema}.ready_kinds(queue_name text, OUT names text[], OUT complete boolean)
LANGUAGE plpgsql {settings} AS $$
DECLARE
    most CONSTANT integer := 1000;
    present bigint := now_ms();
    -- These first, so that a job which is made ready meanwhile is not missed.
    due text[] := ARRAY(
        SELECT kind FROM jobs WHERE state = 'scheduled' AND queue = queue_name AND due_at <= present
        ORDER BY due_at LIMIT most + 1
    );
    ready text[] := ARRAY(SELECT kind_name FROM ready_stretches(queue_name, 2 * most + 1));
BEGIN
    names := ARRAY(SELECT DISTINCT unnest(due || ready));
    complete := cardinality(due) <= most AND cardinality(ready) <= 2 * most;
END $$;
