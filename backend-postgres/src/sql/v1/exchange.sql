CREATE FUNCTION {schema}.promote_due(from_queue text, present bigint) RETURNS void
LANGUAGE plpgsql {settings} AS $$
DECLARE
    places tid[] := ARRAY(
        SELECT ctid FROM jobs WHERE state = 'scheduled' AND queue = from_queue AND due_at <= present
        ORDER BY due_at, id LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
    );
BEGIN
    IF places <> '{}' THEN
        UPDATE jobs SET state = 'ready' WHERE ctid = ANY (places);
    END IF;
END $$;

-- A job's place in its queue.
CREATE TYPE {schema}.place AS (priority smallint, due_at bigint, id uuid);

-- Whether a row's xmax shows, at a glance, that another transaction of this snapshot has it. It can
-- be wrong either way, but costs far less than trying the lock.
CREATE FUNCTION {schema}.looks_taken(locker xid, running xid[], newest xid, own xid)
RETURNS boolean LANGUAGE sql STABLE
RETURN locker <> own AND (locker = ANY (running) OR age(locker) <= age(newest));

-- The first ready jobs of these kinds. Given a place to start after, it looks from there on at that
-- priority, and from the head only if that is not enough. With glance, it passes over those that
-- look taken.
--
-- Each kind has its own stretch of the index, so other kinds cost nothing. The stretches are
-- merged before anything is locked, or other workers would skip jobs that this one does not take.
CREATE FUNCTION {schema}.first_ready(
    from_queue text, kinds text[], suspects boolean, most bigint, start {schema}.place,
    glance boolean
) RETURNS tid[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    line tid[];
    running xid[];
    newest xid;
    own xid;
BEGIN
    IF glance THEN
        SELECT ARRAY(SELECT pg_snapshot_xip(taken)::xid), pg_snapshot_xmax(taken)::xid,
            pg_current_xact_id()::xid
        INTO running, newest, own FROM pg_current_snapshot() AS taken;
    END IF;
    IF start.id IS NOT NULL THEN
        line := ARRAY(
            SELECT head.ctid FROM unnest(kinds) AS wanted (kind), LATERAL (
                SELECT ctid, due_at, id FROM jobs
                WHERE state = 'ready' AND queue = from_queue AND suspect = suspects
                    AND kind = wanted.kind AND priority = start.priority
                    AND (due_at, id) > (start.due_at, start.id)
                    AND NOT (glance AND looks_taken(xmax, running, newest, own))
                ORDER BY due_at, id LIMIT most
            ) AS head
            ORDER BY head.due_at, head.id LIMIT most
        );
        IF cardinality(line) = most THEN
            RETURN line;
        END IF;
    END IF;
    RETURN ARRAY(
        SELECT head.ctid FROM unnest(kinds) AS wanted (kind), LATERAL (
            SELECT ctid, priority, due_at, id FROM jobs
            WHERE state = 'ready' AND queue = from_queue AND suspect = suspects
                AND kind = wanted.kind
                AND NOT (glance AND looks_taken(xmax, running, newest, own))
            ORDER BY priority DESC, due_at, id LIMIT most
        ) AS head
        ORDER BY head.priority DESC, head.due_at, head.id LIMIT most
    );
END $$;

-- Locks the first ready jobs of these kinds that no one else has locked, and returns them in order.
--
-- Until it is locked, a place may come to hold another job, so all is checked again then.
CREATE FUNCTION {schema}.lock_ready(
    from_queue text, kinds text[], suspects boolean, most bigint, start {schema}.place
) RETURNS tid[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    reach bigint := most;
    line tid[];
    places tid[];
BEGIN
    -- All at once: first as they are, and then passing over those that others are claiming.
    FOR try IN 1..5 LOOP
        line := first_ready(from_queue, kinds, suspects, most, start, try > 1);
        EXIT WHEN try > 1 AND cardinality(line) < most;
        IF line = '{}' OR ARRAY(SELECT unnest(line) ORDER BY 1) = ARRAY(
            SELECT ctid FROM jobs WHERE ctid = ANY (line) AND coalesce(
                state = 'ready' AND queue = from_queue AND suspect = suspects AND kind = ANY (kinds),
                false
            )
            FOR NO KEY UPDATE SKIP LOCKED
        ) THEN
            RETURN line;
        END IF;
    END LOOP;

    -- One by one, which misses none.
    LOOP
        line := first_ready(from_queue, kinds, suspects, reach, start, false);
        places := ARRAY(
            SELECT free.ctid FROM unnest(line) AS place, LATERAL (
                SELECT ctid FROM jobs
                WHERE ctid = place AND coalesce(
                    state = 'ready' AND queue = from_queue AND suspect = suspects
                        AND kind = ANY (kinds),
                    false
                )
                FOR NO KEY UPDATE SKIP LOCKED
            ) AS free
            LIMIT most
        );
        IF cardinality(places) = most OR cardinality(line) < reach THEN
            RETURN places;
        END IF;
        reach := reach * 4;
    END LOOP;
END $$;

-- Locks the jobs that an exchange is to claim.
CREATE FUNCTION {schema}.lock_wanted(
    queues text[], limits bigint[], aheads bigint[], starts {schema}.place[], woken text[],
    kinds text[], take_suspect boolean, present bigint
) RETURNS tid[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    places tid[] := '{}';
    suspect tid[];
    line tid[];
    room bigint;
    suspected text[] := '{}';
BEGIN
    -- Most queues have neither due jobs nor suspects, and one statement finds each for them all.
    PERFORM promote_due(name, present) FROM unnest(queues) AS name WHERE (
        SELECT due_at FROM jobs WHERE state = 'scheduled' AND queue = name ORDER BY due_at LIMIT 1
    ) <= present;
    IF take_suspect THEN
        suspected := ARRAY(SELECT name FROM unnest(queues) AS name WHERE (
            SELECT true FROM jobs WHERE state = 'ready' AND queue = name AND jobs.suspect LIMIT 1
        ));
    END IF;
    FOR want IN 1..cardinality(queues) LOOP
        room := limits[want];
        IF take_suspect AND room + aheads[want] > 0 AND queues[want] = ANY (suspected) THEN
            suspect := lock_ready(queues[want], kinds, true, 1, NULL);
            take_suspect := suspect = '{}';
            room := room - cardinality(suspect);
            places := places || suspect;
        END IF;
        CONTINUE WHEN room + aheads[want] = 0;
        -- A job that this exchange has put back or released may be in front of the start.
        line := lock_ready(
            queues[want], kinds, false, room + aheads[want],
            CASE WHEN queues[want] <> ALL (woken) THEN starts[want] END
        );
        room := greatest(room, 0);
        IF cardinality(line) > room THEN
            IF (SELECT sum(octet_length(args)) FROM jobs WHERE ctid = ANY (line[room + 1:])) > 8 << 20
            THEN
                line := line[:room];
            END IF;
        END IF;
        places := places || line;
    END LOOP;
    RETURN places;
END $$;

-- Saves a worker's writes and claims its next jobs. There is a row for each job claimed, in no
-- order, and then a last row that has the columns from live onwards.
CREATE FUNCTION {schema}.exchange(
    worker_id uuid, exchange_number bigint,
    checkpoints {schema}.checkpoint[], settlements {schema}.settlement[],
    queues text[], limits bigint[], aheads bigint[], starts {schema}.place[],
    kinds text[], take_suspect boolean, exchanged bigint, settled bigint
) RETURNS TABLE (
    id uuid, claimed_at bigint, kind text, options text, history text,
    attempts integer, interruptions integer, crashes integer, crash_streak integer,
    queue text, args text, checkpoint text, priority smallint, due_at bigint, suspect boolean,
    live boolean, stale uuid[], locked uuid[], woken text[], next_due bigint
) LANGUAGE plpgsql {settings} AS $$
#variable_conflict use_column
DECLARE
    previous exchanges;
    applied record;
    has_settings boolean := EXISTS (SELECT FROM queue_settings WHERE name = ANY (queues));
    heeded text[] := '{}';
    rated text[] := '{}';
    present bigint;
    places tid[] := '{}';
BEGIN
    SELECT * INTO previous FROM exchanges WHERE worker = worker_id FOR UPDATE;
    IF previous.number < exchanged OR settled > 0 THEN
        PERFORM end_if_behind(worker_id, exchanged, settled, true);
    END IF;
    -- A statement of its own, so that it sees whatever the lock waited for.
    live := EXISTS (SELECT FROM workers WHERE id = worker_id AND NOT gone);
    stale := '{}';
    locked := '{}';
    woken := '{}';

    IF previous.worker IS NULL THEN
        stale := ARRAY(
            SELECT job FROM unnest(checkpoints) UNION ALL SELECT job FROM unnest(settlements)
        );
    ELSIF exchange_number = previous.number THEN
        stale := previous.stale;
        locked := previous.locked;
        -- The hints were lost with the first reply.
        woken := previous.woken;
        next_due := (SELECT 0 FROM releases ORDER BY id LIMIT 1);
        RETURN QUERY
        SELECT id, claimed_at, kind::text, options, history,
            attempts, interruptions, crashes, crash_streak, queue::text, args,
            checkpoint, priority::smallint, due_at, suspect,
            NULL::boolean, NULL::uuid[], NULL::uuid[], NULL::text[], NULL::bigint
        FROM jobs WHERE worker = worker_id AND exchange = exchange_number;
    ELSIF exchange_number > previous.number THEN
        IF cardinality(checkpoints) > 0 THEN
            SELECT * INTO stale, locked FROM apply_checkpoints(checkpoints);
        END IF;
        IF cardinality(settlements) > 0 THEN
            applied := apply_settlements(settlements, full_budget());
            stale := stale || applied.stale;
            locked := locked || applied.locked;
            woken := applied.woken;
        END IF;
        IF live AND (SELECT id FROM releases ORDER BY id LIMIT 1) IS NOT NULL THEN
            SELECT * INTO woken, next_due FROM resume_releases(woken);
        END IF;
        previous.stale := stale;
        previous.locked := locked;
        previous.woken := woken;
        UPDATE exchanges SET number = exchange_number, stale = previous.stale,
            locked = previous.locked, woken = previous.woken
        WHERE worker = worker_id;

        IF live AND has_settings THEN
            SELECT * INTO limits, aheads, heeded, rated, next_due
            FROM apply_limits(queues, limits, aheads, next_due);
        END IF;
        present := now_ms();
        IF live THEN
            places := lock_wanted(
                queues, limits, aheads, starts, woken, kinds, take_suspect, present
            );
        END IF;
        -- The jobs were found in a later snapshot than the settings, and may be newer than a pause.
        IF places <> '{}' THEN
            PERFORM FROM queue_settings WHERE name = ANY (queues) AND name <> ALL (heeded);
            IF FOUND THEN
                places := '{}';
                next_due := 0;
            END IF;
        END IF;
        IF rated <> '{}' THEN
            PERFORM record_claims(rated, places, present);
        END IF;
        IF places <> '{}' THEN
            RETURN QUERY
            UPDATE jobs SET state = 'running', claimed_at = present, worker = worker_id,
                exchange = exchange_number
            WHERE ctid = ANY (places)
            RETURNING id, claimed_at, kind::text, options, history,
                attempts, interruptions, crashes, crash_streak, queue::text, args,
                checkpoint, priority::smallint, due_at, suspect,
                NULL::boolean, NULL::uuid[], NULL::uuid[], NULL::text[], NULL::bigint;
        END IF;
    END IF;

    IF has_settings THEN
        next_due := least(next_due, rate_reopens(queues) - now_ms());
        queues := ARRAY(
            SELECT unnest(queues)
            EXCEPT SELECT name FROM queue_settings WHERE name = ANY (queues) AND paused
        );
    END IF;
    next_due := least(next_due, (
        -- A due job that a transaction has locked could not be made ready, and may stay so a while.
        SELECT min(CASE
            WHEN head.due_at > present OR present IS NULL THEN head.due_at
            WHEN (SELECT true FROM jobs WHERE id = head.id FOR NO KEY UPDATE SKIP LOCKED) THEN head.due_at
            ELSE now_ms() + pause_when_locked()
        END) FROM unnest(queues) AS wanted (name), LATERAL (
            SELECT id, due_at FROM jobs WHERE state = 'scheduled' AND queue = wanted.name
            ORDER BY due_at LIMIT 1
        ) AS head
    ) - now_ms());
    RETURN NEXT;
END $$;
