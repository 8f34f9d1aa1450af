CREATE TYPE {schema}.orphan AS (
    id uuid, claimed_at bigint, kind text, options text, history text,
    attempts integer, interruptions integer, crashes integer, crash_streak integer,
    worker uuid, exchange bigint, worker_name text, stopping boolean
);

CREATE FUNCTION {schema}.orphans(gone_workers uuid[], most bigint) RETURNS SETOF {schema}.orphan
LANGUAGE plpgsql {settings} AS $$
BEGIN
    RETURN QUERY
    SELECT job.id, claimed_at, kind::text, options, history,
        attempts, interruptions, crashes, crash_streak, worker, exchange, name, stopping
    FROM workers, LATERAL (SELECT * FROM jobs WHERE worker = workers.id LIMIT most) AS job
    WHERE workers.id = ANY (gone_workers) LIMIT most;
END $$;

-- Deletes those of the workers that are gone and hold nothing. The caller has their fences.
CREATE FUNCTION {schema}.delete_empty(fenced uuid[]) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    DELETE FROM workers WHERE id = ANY (fenced) AND gone
        AND (SELECT true FROM jobs WHERE worker = workers.id LIMIT 1) IS NULL;
END $$;

CREATE FUNCTION {schema}.leave(worker_id uuid, most bigint) RETURNS SETOF {schema}.orphan
LANGUAGE plpgsql {settings} AS $$
BEGIN
    PERFORM FROM exchanges WHERE worker = worker_id FOR UPDATE;
    UPDATE workers SET stopping = true, gone = true WHERE id = worker_id;
    PERFORM delete_empty(ARRAY[worker_id]);
    RETURN QUERY SELECT * FROM orphans(ARRAY[worker_id], most);
END $$;

-- Waits a moment for these workers' fences. One that is stuck must not hold up the others' rescue.
CREATE FUNCTION {schema}.await_fences(ids uuid[]) RETURNS void
LANGUAGE plpgsql {settings} SET lock_timeout = '500ms' AS $$
BEGIN
    PERFORM FROM exchanges WHERE worker = ANY (ids) ORDER BY worker FOR UPDATE;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    -- The caller skips those that are still locked, and a later rescue takes them.
END $$;

CREATE FUNCTION {schema}.rescue(expired_before bigint, most bigint) RETURNS SETOF {schema}.orphan
LANGUAGE plpgsql {settings} AS $$
DECLARE
    ended uuid[] := ARRAY(SELECT id FROM workers WHERE gone OR expires_at < expired_before);
    fenced uuid[];
BEGIN
    IF ended = '{}' THEN
        RETURN;
    END IF;
    PERFORM await_fences(ended);
    fenced := ARRAY(SELECT worker FROM exchanges WHERE worker = ANY (ended) FOR UPDATE SKIP LOCKED);
    -- The lease is checked again, because a heartbeat needs no fence.
    UPDATE workers SET gone = true
    WHERE id = ANY (fenced) AND NOT gone AND expires_at < expired_before;
    PERFORM delete_empty(fenced);
    RETURN QUERY SELECT * FROM orphans(ARRAY(SELECT id FROM workers WHERE gone), most);
END $$;

CREATE FUNCTION {schema}.settle_orphans(
    settlements {schema}.settlement[], OUT stale uuid[], OUT locked uuid[], OUT woken text[]
) LANGUAGE plpgsql {settings} AS $$
BEGIN
    -- Rescuers take turns, or each would lock some of the jobs and wait for the rest.
    PERFORM await_fences(ARRAY(SELECT DISTINCT worker FROM unnest(settlements)));
    SELECT * INTO stale, locked, woken FROM apply_settlements(settlements);
END $$;
