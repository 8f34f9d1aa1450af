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
    room bigint;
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
            room := least(room, settings.rate_jobs - settings.claims + lapsed);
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

-- The earliest due time in each stretch of the indexes whose jobs read as ready. It jumps from
-- one stretch to the next, and so costs the same however long they are.
CREATE FUNCTION {schema}.queue_heads() RETURNS TABLE (name text, oldest bigint)
LANGUAGE plpgsql {settings} AS $$
DECLARE
    present bigint := now_ms();
    last_suspect boolean := false;
    last_kind text := '';
    last_priority smallint;
BEGIN
    name := '';
    LOOP
        SELECT queue::text, due_at INTO name, oldest FROM jobs
        WHERE state = 'scheduled' AND queue > name ORDER BY jobs.queue, due_at LIMIT 1;
        EXIT WHEN NOT FOUND;
        IF oldest <= present THEN
            RETURN NEXT;
        END IF;
    END LOOP;

    name := '';
    LOOP
        SELECT queue::text, suspect, kind::text, priority, due_at
        INTO name, last_suspect, last_kind, last_priority, oldest FROM jobs
        WHERE state = 'ready' AND (queue, suspect, kind) > (name, last_suspect, last_kind)
        ORDER BY jobs.queue, suspect, jobs.kind, priority DESC, due_at LIMIT 1;
        EXIT WHEN NOT FOUND;
        LOOP
            RETURN NEXT;
            SELECT priority, due_at INTO last_priority, oldest FROM jobs
            WHERE state = 'ready' AND queue = name AND suspect = last_suspect AND kind = last_kind
                AND priority < last_priority
            ORDER BY priority DESC, due_at LIMIT 1;
            EXIT WHEN NOT FOUND;
        END LOOP;
    END LOOP;
END $$;
