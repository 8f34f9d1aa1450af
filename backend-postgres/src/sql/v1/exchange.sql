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

-- Locks the first ready jobs of these kinds that no one else has locked.
--
-- Each kind has its own stretch of the index, so other kinds cost nothing. The stretches are
-- merged before anything is locked, or other workers would skip jobs that this one does not take.
CREATE FUNCTION {schema}.lock_ready(from_queue text, kinds text[], suspects boolean, most bigint)
RETURNS tid[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    reach bigint := most;
    line tid[];
    places tid[];
BEGIN
    LOOP
        line := ARRAY(
            SELECT head.ctid FROM unnest(kinds) AS wanted (kind), LATERAL (
                SELECT ctid, priority, due_at, id FROM jobs
                WHERE state = 'ready' AND queue = from_queue AND suspect = suspects
                    AND kind = wanted.kind
                ORDER BY priority DESC, due_at, id LIMIT reach
            ) AS head
            ORDER BY head.priority DESC, head.due_at, head.id LIMIT reach
        );
        IF line = '{}' THEN
            RETURN line;
        END IF;
        -- Until it is locked, a place may come to hold another job, so all is checked again.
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
    queues text[], limits bigint[], kinds text[], take_suspect boolean, present bigint
) RETURNS tid[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    places tid[] := '{}';
    suspect tid[];
    room bigint;
BEGIN
    FOR want IN 1..cardinality(queues) LOOP
        PERFORM promote_due(queues[want], present);
        room := limits[want];
        IF take_suspect AND room > 0 THEN
            suspect := lock_ready(queues[want], kinds, true, 1);
            take_suspect := suspect = '{}';
            room := room - cardinality(suspect);
            places := places || suspect;
        END IF;
        IF room > 0 THEN
            places := places || lock_ready(queues[want], kinds, false, room);
        END IF;
    END LOOP;
    RETURN places;
END $$;

-- Saves a worker's writes and claims its next jobs. There is a row for each job claimed, and then
-- a last row that has the columns from live onwards.
CREATE FUNCTION {schema}.exchange(
    worker_id uuid, exchange_number bigint,
    checkpoints {schema}.checkpoint[], settlements {schema}.settlement[],
    queues text[], limits bigint[], kinds text[], take_suspect boolean
) RETURNS TABLE (
    id uuid, claimed_at bigint, kind text, options text, history text,
    attempts integer, interruptions integer, crashes integer, crash_streak integer,
    queue text, args text, checkpoint text,
    live boolean, stale uuid[], locked uuid[], woken text[], next_due bigint
) LANGUAGE plpgsql {settings} AS $$
#variable_conflict use_column
DECLARE
    previous exchanges;
    applied record;
    has_settings boolean := EXISTS (SELECT FROM queue_settings WHERE name = ANY (queues));
    rated text[] := '{}';
    present bigint;
    places tid[] := '{}';
BEGIN
    SELECT * INTO previous FROM exchanges WHERE worker = worker_id FOR UPDATE;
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
            checkpoint, NULL::boolean, NULL::uuid[], NULL::uuid[], NULL::text[], NULL::bigint
        FROM jobs WHERE worker = worker_id AND exchange = exchange_number
        ORDER BY suspect DESC, priority DESC, due_at, id;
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
            SELECT * INTO limits, rated, next_due FROM apply_limits(queues, limits, next_due);
        END IF;
        present := now_ms();
        IF live THEN
            places := lock_wanted(queues, limits, kinds, take_suspect, present);
        END IF;
        IF rated <> '{}' THEN
            PERFORM record_claims(rated, places, present);
        END IF;
        IF places <> '{}' THEN
            RETURN QUERY
            WITH claimed AS (
                UPDATE jobs SET state = 'running', claimed_at = present, worker = worker_id,
                    exchange = exchange_number
                WHERE ctid = ANY (places) RETURNING *
            )
            SELECT id, claimed_at, kind::text, options, history,
                attempts, interruptions, crashes, crash_streak, queue::text, args,
                checkpoint, NULL::boolean, NULL::uuid[], NULL::uuid[], NULL::text[], NULL::bigint
            FROM claimed ORDER BY suspect DESC, priority DESC, due_at, id;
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
