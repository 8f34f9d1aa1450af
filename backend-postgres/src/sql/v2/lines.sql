-- Puts a locked job, which waits for no parent, at the back of its key's line. One that has no key
-- goes straight through. at_once is false if it has had to wait for its parents.
CREATE FUNCTION {schema}.join_line(
    job_id uuid, at_once boolean, OUT made {schema}.unblock[], OUT woken text[]
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    job record;
BEGIN
    UPDATE jobs SET parents_left = NULL,
        place = CASE WHEN key IS NOT NULL THEN nextval('places') END,
        state = CASE WHEN key IS NULL THEN state_unblocked(state, due_at, created_at) ELSE state END
    WHERE id = job_id
    RETURNING key, queue::text, tenant, kind, priority INTO job;
    made := '{}';
    woken := '{}';
    IF job.key IS NOT NULL THEN
        made := ARRAY[(job.key, false, NULL, NULL, CASE WHEN at_once THEN 'enqueued' END)::unblock];
    ELSIF FOUND THEN
        woken := ARRAY[job.queue];
        IF job.tenant <> '' THEN
            PERFORM note_lane('ready', job.queue, job.tenant, job.kind, job.priority);
        END IF;
    END IF;
END $$;

-- A key whose line is being moved: its jobs in progress as stored and by now, and the last place let through.
CREATE TYPE {schema}.moving_line AS (key text COLLATE "C", stored bigint, counted bigint, place bigint);

-- Lets jobs through from the heads of lines, one of each at a time. The unblocks all have one state. Unless
-- an enqueue made them, no job is due before now. stuck has the keys whose lines could move further.
CREATE FUNCTION {schema}.move_lines(
    run {schema}.unblock[], INOUT budget integer, INOUT woken text[], OUT stuck text[]
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    at_once boolean := run[1].state IS NOT NULL;
    moving moving_line[] := ARRAY(
        SELECT (key, stored, greatest(stored, freed) - freed, 0)::moving_line FROM (
            SELECT key, count(*) FILTER (WHERE freed) AS freed,
                coalesce((SELECT in_progress FROM keys WHERE name = key), 0) AS stored
            FROM unnest(run) GROUP BY key
        ) AS line
    );
    moved moving_line[];
    recounted moving_line[] := '{}';
    head record;
    tids tid[];
BEGIN
    stuck := '{}';
    WHILE moving <> '{}' LOOP
        moved := '{}';
        tids := '{}';
        FOR head IN
            SELECT line.key, stored, counted, first.place, first.may_go, CASE WHEN first.may_go THEN (
                SELECT ctid FROM jobs WHERE id = first.id AND coalesce(place = first.place, false)
                FOR NO KEY UPDATE SKIP LOCKED
            ) END AS tid
            FROM unnest(moving) AS line LEFT JOIN LATERAL (
                SELECT id, place, line.counted < greatest(key_limit, 1) AS may_go FROM jobs
                WHERE key = line.key AND place > line.place ORDER BY place LIMIT 1
            ) AS first ON true
        LOOP
            IF head.tid IS NOT NULL AND budget > 0 THEN
                budget := budget - 1;
                tids := tids || head.tid;
                moved := moved || (head.key, head.stored, head.counted + 1, head.place)::moving_line;
                CONTINUE;
            ELSIF head.may_go THEN
                stuck := stuck || head.key::text;
            END IF;
            IF head.counted <> head.stored THEN
                recounted := recounted || (head.key, head.stored, head.counted, 0)::moving_line;
            END IF;
        END LOOP;
        EXIT WHEN tids = '{}';
        WITH let_through AS (
            UPDATE jobs SET state = state_unblocked(state, due_at, created_at), place = NULL,
                due_at = CASE WHEN at_once THEN due_at ELSE greatest(due_at, now_ms()) END
            WHERE ctid = ANY (tids) RETURNING queue::text, tenant::text, kind::text, priority::smallint
        )
        SELECT note_unblocked(woken, array_agg(queue), array_agg(tenant), array_agg(kind), array_agg(priority))
        INTO woken FROM let_through;
        moving := moved;
    END LOOP;

    IF recounted <> '{}' THEN
        DELETE FROM keys WHERE name = ANY (ARRAY(SELECT key FROM unnest(recounted) WHERE counted = 0));
        INSERT INTO keys SELECT key, counted FROM unnest(recounted) WHERE counted > 0
        ON CONFLICT (name) DO UPDATE SET in_progress = excluded.in_progress;
    END IF;
END $$;
