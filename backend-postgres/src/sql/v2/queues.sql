-- setting is 'paused', 'concurrency' or 'rate'. amount is 1 or 0 for the first, and otherwise a
-- number of jobs, or null for no limit.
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
    ELSE
        UPDATE queue_settings SET rate_jobs = amount, rate_period = period, claims = 0
        WHERE name = queue_name AND (rate_jobs, rate_period) IS DISTINCT FROM (amount, period);
        IF FOUND THEN
            DELETE FROM recent_claims WHERE queue = queue_name;
        END IF;
    END IF;
    DELETE FROM queue_settings
    WHERE name = queue_name AND NOT paused AND concurrency IS NULL AND rate_jobs IS NULL;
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

-- After the clock has been set back, makes a locked queue's claims count as made now.
CREATE FUNCTION {schema}.redate_claims(queue_name text, latest bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH moved AS (
        DELETE FROM recent_claims WHERE queue = queue_name AND expires_at > latest RETURNING claims
    )
    INSERT INTO recent_claims SELECT queue_name, latest, sum(claims) FROM moved HAVING count(*) > 0
    ON CONFLICT (queue, expires_at) DO UPDATE SET claims = recent_claims.claims + excluded.claims;
END $$;

-- Cuts each limit to what its queue's settings allow, with none ahead, and keeps others from
-- claiming there until the commit. heeded has the queues whose settings it found, and rated those
-- whose claims must be recorded.
CREATE FUNCTION {schema}.apply_limits(
    queues text[], INOUT limits bigint[], INOUT aheads bigint[], OUT heeded text[],
    OUT rated text[], INOUT pause bigint
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    settings queue_settings;
    present bigint;
    room numeric;
    lapsed bigint;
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
            WITH gone AS (
                DELETE FROM recent_claims WHERE queue = settings.name AND expires_at <= present
                RETURNING claims
            )
            SELECT coalesce(sum(claims), 0) INTO lapsed FROM gone;
            IF lapsed > 0 THEN
                UPDATE queue_settings SET claims = claims - lapsed WHERE name = settings.name;
            END IF;
            PERFORM redate_claims(settings.name, present + settings.rate_period);
            room := least(room, settings.rate_jobs::numeric - settings.claims + lapsed);
            rated := rated || queues[want];
        END IF;
        limits[want] := greatest(room, 0);
    END LOOP;
END $$;

-- Counts the jobs that are about to be claimed against their queues' rates.
CREATE FUNCTION {schema}.record_claims(rated text[], tids tid[], present bigint) RETURNS void
LANGUAGE plpgsql {settings} AS $$
DECLARE
    taken record;
    period bigint;
BEGIN
    FOR taken IN
        SELECT queue::text, count(*) AS claims FROM jobs
        WHERE ctid = ANY (tids) AND queue = ANY (rated) GROUP BY 1
    LOOP
        UPDATE queue_settings SET claims = claims + taken.claims WHERE name = taken.queue
        RETURNING rate_period INTO period;
        INSERT INTO recent_claims VALUES (taken.queue, present + period, taken.claims)
        ON CONFLICT (queue, expires_at) DO UPDATE SET claims = recent_claims.claims + taken.claims;
    END LOOP;
END $$;

-- When a rate that keeps ready jobs of these queues from being claimed will next allow one.
CREATE FUNCTION {schema}.rate_reopens(queues text[]) RETURNS bigint
LANGUAGE plpgsql {settings} AS $$
BEGIN
    RETURN (
        SELECT min((
            SELECT expires_at FROM recent_claims WHERE queue = name ORDER BY expires_at LIMIT 1
        ))
        FROM queue_settings WHERE name = ANY (queues) AND NOT paused AND claims >= rate_jobs
            AND (SELECT true FROM jobs WHERE state = 'ready' AND queue = name LIMIT 1)
    );
END $$;

-- The queues that have scheduled or ready jobs, some of them twice. This and the next two jump from
-- one stretch of an index to the next, and so cost the same however long those are.
CREATE FUNCTION {schema}.queues_with_jobs() RETURNS TABLE (name text)
LANGUAGE plpgsql {settings} AS $$
BEGIN
    name := '';
    LOOP
        name := (SELECT queue FROM jobs WHERE state = 'scheduled' AND queue > name ORDER BY 1 LIMIT 1);
        EXIT WHEN name IS NULL;
        RETURN NEXT;
    END LOOP;
    name := '';
    LOOP
        name := (SELECT queue FROM jobs WHERE state = 'ready' AND queue > name ORDER BY 1 LIMIT 1);
        EXIT WHEN name IS NULL;
        RETURN NEXT;
    END LOOP;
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
    last_priority smallint;
    due bigint;
BEGIN
    FOR stretch IN SELECT * FROM ready_stretches(queue_name, 2147483647) LOOP
        last_priority := 32767;
        LOOP
            SELECT priority, due_at INTO last_priority, due FROM jobs
            WHERE state = 'ready' AND queue = queue_name AND suspect = stretch.suspects
                AND kind = stretch.kind_name AND priority < last_priority
            ORDER BY priority DESC, due_at LIMIT 1;
            EXIT WHEN NOT FOUND;
            oldest := least(oldest, due);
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
