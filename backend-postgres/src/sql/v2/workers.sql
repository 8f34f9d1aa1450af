CREATE TYPE {schema}.orphan AS (
    id uuid, claimed_at bigint, kind text, options text, history text,
    attempts integer, interruptions integer, crashes integer, crash_streak integer,
    worker uuid, exchange bigint, worker_name text, stopping boolean,
    expires_at bigint, lease bigint
);

CREATE FUNCTION {schema}.orphans(gone_workers uuid[], most bigint) RETURNS SETOF {schema}.orphan
LANGUAGE plpgsql {settings} AS $$
BEGIN
    RETURN QUERY
    SELECT job.id, coalesce(claimed_at, 0), kind::text, options, history,
        attempts, interruptions, crashes, crash_streak, worker, coalesce(exchange, 0), name, stopping,
        workers.expires_at, lease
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

CREATE FUNCTION {schema}.leave_store(worker_id uuid, most bigint) RETURNS SETOF {schema}.orphan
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

-- After the clock has been set back, makes the leases count as renewed now.
CREATE FUNCTION {schema}.redate_leases() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ahead uuid[] := ARRAY(
        SELECT id FROM workers WHERE NOT gone AND lease >= 0 AND expires_at::numeric - lease > now_ms()
        FOR NO KEY UPDATE SKIP LOCKED
    );
BEGIN
    IF ahead <> '{}' THEN
        UPDATE workers SET expires_at = now_ms() + lease WHERE id = ANY (ahead);
    END IF;
END $$;

CREATE FUNCTION {schema}.begin_rescue(expired_before bigint, longest_lease bigint, dead uuid[], most bigint)
RETURNS SETOF {schema}.orphan LANGUAGE plpgsql {settings} AS $$
DECLARE
    ended uuid[] := ARRAY(
        SELECT id FROM workers WHERE gone OR expires_at < expired_before AND lease <= longest_lease OR id = ANY (dead)
    );
    fenced uuid[];
BEGIN
    IF ended <> '{}' THEN
        PERFORM await_fences(ended);
        fenced := ARRAY(
            SELECT worker FROM exchanges WHERE worker = ANY (ended) FOR UPDATE SKIP LOCKED
        );
        -- The lease is checked again, because a heartbeat needs no fence.
        UPDATE workers SET gone = true
        WHERE id = ANY (fenced) AND NOT gone AND (expires_at < expired_before OR id = ANY (dead));
        PERFORM delete_empty(fenced);
        RETURN QUERY SELECT * FROM orphans(ARRAY(SELECT id FROM workers WHERE gone), most);
    END IF;
    PERFORM redate_leases();
END $$;

CREATE FUNCTION {schema}.settle(
    settlements {schema}.settlement[], OUT stale uuid[], OUT locked uuid[], OUT woken text[]
) LANGUAGE plpgsql {settings} AS $$
BEGIN
    -- One rescuer at a time, or each would lock some of the jobs and wait for the rest.
    PERFORM await_fences(ARRAY(SELECT DISTINCT worker FROM unnest(settlements)));
    SELECT * INTO stale, locked, woken FROM apply_settlements(settlements, full_budget());
END $$;

-- The worker's jobs that are to be cancelled. A lock on the table must not cost it its lease.
CREATE FUNCTION {schema}.cancel_requests(worker_id uuid) RETURNS uuid[]
LANGUAGE plpgsql {settings} SET lock_timeout = '50ms' AS $$
BEGIN
    RETURN ARRAY(SELECT id FROM jobs WHERE cancelling = worker_id LIMIT 1000);
EXCEPTION WHEN lock_not_available THEN
    RETURN '{}';
END $$;

-- Renews nothing if the worker's format is below needed_format.
CREATE FUNCTION {schema}.heartbeat(
    worker_id uuid, new_phase smallint, worker_format bigint, exchanged bigint, settled bigint,
    OUT live boolean, OUT present bigint, OUT cancelled uuid[], OUT stop boolean,
    OUT stop_at bigint, OUT quiet boolean, OUT quiet_requests bigint, OUT next_tick bigint, OUT needed_format integer
) LANGUAGE plpgsql {settings} AS $$
BEGIN
    present := now_ms();
    needed_format := (current_format()).oldest_usable;
    IF worker_format < needed_format THEN
        live := false;
    ELSIF end_if_behind(worker_id, exchanged, settled, false) THEN
        live := false;
    ELSE
        -- An earlier heartbeat may arrive late, and the clock may have been set back.
        UPDATE workers SET expires_at = least(greatest(expires_at, present + lease), now_ms() + lease),
            phase = greatest(phase, new_phase), stopping = stopping OR new_phase > 0
        WHERE id = worker_id AND NOT gone;
        live := FOUND;
    END IF;
    cancelled := CASE WHEN live THEN cancel_requests(worker_id) ELSE '{}' END;
    SELECT asked.stop, asked.stop_at, asked.quiet, asked.quiet_requests INTO stop, stop_at, quiet, quiet_requests
    FROM stop_requests AS asked WHERE worker = worker_id AND live;
    next_tick := (SELECT next_at FROM schedules ORDER BY next_at LIMIT 1);
END $$;

CREATE FUNCTION {schema}.add_request(worker_id uuid, is_stop boolean, gone_by bigint, be_quiet boolean)
RETURNS boolean LANGUAGE plpgsql {settings} AS $$
BEGIN
    PERFORM FROM workers WHERE id = worker_id AND NOT gone FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO stop_requests AS old
    VALUES (worker_id, is_stop, gone_by, be_quiet IS TRUE, (be_quiet IS NOT NULL)::integer)
    ON CONFLICT (worker) DO UPDATE SET stop = old.stop OR is_stop, stop_at = least(old.stop_at, gone_by),
        quiet = coalesce(be_quiet, old.quiet), quiet_requests = old.quiet_requests % 1000000000 + excluded.quiet_requests;
    RETURN true;
END $$;

CREATE FUNCTION {schema}.jobs_held(worker_id uuid) RETURNS bigint
LANGUAGE plpgsql {settings} AS $$
BEGIN
    RETURN (SELECT count(*) FROM jobs WHERE worker = worker_id);
END $$;

-- There is a row for each job that the worker holds without knowing, and then a last row that has
-- only missing. It is stable, so it reads all at one moment.
CREATE FUNCTION {schema}.audit(worker_id uuid, believed uuid[]) RETURNS TABLE (
    id uuid, claimed_at bigint, kind text, options text, history text,
    attempts integer, interruptions integer, crashes integer, crash_streak integer,
    exchange bigint, missing uuid[]
) LANGUAGE plpgsql STABLE {settings} AS $$
#variable_conflict use_column
DECLARE
    held uuid[] := ARRAY(SELECT id FROM jobs WHERE worker = worker_id);
BEGIN
    RETURN QUERY
    SELECT id, coalesce(claimed_at, 0), kind::text, options, history,
        attempts, interruptions, crashes, crash_streak, coalesce(exchange, 0), NULL::uuid[]
    FROM jobs WHERE id = ANY (ARRAY(SELECT unnest(held) EXCEPT SELECT unnest(believed) LIMIT 100));
    missing := ARRAY(SELECT unnest(believed) EXCEPT SELECT unnest(held));
    RETURN NEXT;
END $$;
