-- What a job costs PostgreSQL under five layouts, from its enqueue to the vacuum after its prune.
-- bench/layouts runs this. It needs a superuser on Linux, to read its own process's CPU time.
--
--   inline     one table, whose rows hold their arguments
--   long_args  that, with long arguments in a table of their own
--   hot        long_args, with a claim that changes no indexed column, and a finish by ctid
--   moved      hot, but a finish deletes the row and appends it to `results`
--   split      `jobs` and `results` are only appended, and a narrow `work` is claimed as in moved
SET client_min_messages = warning;
SET synchronous_commit = off;
SET plan_cache_mode = force_generic_plan;
SET jit = off;
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET enable_hashjoin = off;
SET enable_mergejoin = off;
SET max_parallel_maintenance_workers = 0;
SET search_path = trial, public;

CREATE TABLE marks (layout text, bytes integer, round integer, step text, cpu bigint, wal pg_lsn);
CREATE PROCEDURE mark(layout text, bytes integer, round integer, step text) LANGUAGE sql AS $$
    INSERT INTO marks SELECT layout, bytes, round, step,
        split_part(pg_read_file('/proc/self/schedstat'), ' ', 1)::bigint, pg_current_wal_insert_lsn()
$$;

-- 100 batches of 500, with rising ids.
CREATE TABLE batches AS
SELECT n / 500 AS number, array_agg(lpad(to_hex(n), 32, '0')::uuid ORDER BY n) AS ids
FROM generate_series(0, 49999) AS n GROUP BY 1;
CREATE INDEX ON batches (number);

CREATE PROCEDURE set_up(layout text) LANGUAGE plpgsql AS $$
BEGIN
    DROP SCHEMA IF EXISTS trial CASCADE;
    CREATE SCHEMA trial;
    CREATE TABLE work (
        id uuid PRIMARY KEY, created_at bigint DEFAULT 0, due_at bigint DEFAULT 0,
        attempts integer DEFAULT 0, interruptions integer DEFAULT 0, crashes integer DEFAULT 0,
        crash_streak integer DEFAULT 0, priority smallint DEFAULT 0, suspect boolean DEFAULT false,
        state text DEFAULT 'ready', queue text DEFAULT 'default', kind text DEFAULT 'work',
        finished_at bigint, expires_at bigint, claimed_at bigint, exchange bigint, worker uuid,
        args text, output text, history text, key text, place bigint, cancelling uuid
    ) WITH (autovacuum_enabled = off, vacuum_truncate = off);
    CREATE TABLE results (LIKE work INCLUDING ALL) WITH (autovacuum_enabled = off);
    CREATE TABLE jobs (id uuid PRIMARY KEY, args text) WITH (autovacuum_enabled = off);
    CREATE TABLE long_args (LIKE jobs INCLUDING ALL) WITH (autovacuum_enabled = off);
    -- With no index by worker, a worker's jobs have to be listed.
    CREATE TABLE claims (exchange bigint PRIMARY KEY, ids uuid[]) WITH (autovacuum_enabled = off);
    ALTER TABLE claims ALTER ids SET STORAGE EXTERNAL;

    CREATE INDEX ON work (queue, suspect, kind, priority DESC, due_at, id) WHERE state = 'ready';
    CREATE INDEX ON work (queue, due_at, id) WHERE state = 'scheduled';
    CREATE INDEX ON work (state, id) WHERE state IN ('waiting', 'failed', 'cancelled');
    CREATE INDEX ON work (key, place) WHERE place IS NOT NULL;
    CREATE INDEX ON work (key, id) WHERE key IS NOT NULL;
    CREATE INDEX ON work (cancelling) WHERE cancelling IS NOT NULL;
    IF layout IN ('inline', 'long_args') THEN
        CREATE INDEX ON work (worker, queue, exchange) WHERE worker IS NOT NULL;
    ELSE
        ALTER TABLE work SET (fillfactor = 45);
    END IF;
    IF layout IN ('moved', 'split') THEN
        CREATE INDEX ON results (expires_at);
    ELSE
        CREATE INDEX ON work (expires_at) WHERE expires_at IS NOT NULL;
    END IF;
END $$;

CREATE PROCEDURE enqueue(layout text, bytes integer) LANGUAGE plpgsql AS $$
DECLARE
    given text := repeat('x', bytes);
    batch uuid[];
BEGIN
    FOR n IN 0..99 LOOP
        batch := (SELECT ids[:] FROM batches WHERE number = n);
        IF layout = 'split' THEN
            INSERT INTO jobs SELECT unnest(batch), given;
            INSERT INTO work (id) SELECT unnest(batch);
        ELSIF layout = 'inline' OR bytes < 100 THEN
            INSERT INTO work (id, args) SELECT unnest(batch), given;
        ELSE
            INSERT INTO long_args SELECT unnest(batch), given;
            INSERT INTO work (id) SELECT unnest(batch);
        END IF;
        COMMIT;
    END LOOP;
END $$;

-- Each batch is claimed while the one before it is running.
CREATE PROCEDURE burn_down(layout text, bytes integer) LANGUAGE plpgsql AS $$
DECLARE
    me uuid := gen_random_uuid();
    hot boolean := layout NOT IN ('inline', 'long_args');
    with_output boolean := bytes >= 100;
    locked tid[];
    claimed record;
    ids uuid[];
    places tid[];
BEGIN
    FOR n IN 0..100 LOOP
        locked := ARRAY(
            SELECT ctid FROM work
            WHERE state = 'ready' AND queue = 'default' AND NOT suspect AND kind = 'work'
                AND coalesce(worker IS NULL, false)
            ORDER BY priority DESC, due_at, id LIMIT 500 FOR NO KEY UPDATE SKIP LOCKED
        );
        WITH taken AS (
            UPDATE work SET state = CASE WHEN hot THEN state ELSE 'running' END, claimed_at = n,
                worker = me, exchange = n
            WHERE ctid = ANY (locked)
            RETURNING id, ctid AS place, CASE WHEN layout = 'split'
                THEN (SELECT args FROM jobs WHERE id = work.id)
                ELSE coalesce(args, (SELECT args FROM long_args WHERE id = work.id)) END AS args
        )
        SELECT array_agg(id) AS ids, array_agg(place) AS places, sum(octet_length(args)) AS read
        INTO claimed FROM taken;
        ASSERT n = 100 OR claimed.read = 500 * bytes;
        IF hot THEN
            INSERT INTO claims VALUES (n, claimed.ids);
            DELETE FROM claims WHERE exchange = n - 1;
        END IF;
        COMMIT;

        IF hot THEN
            places := ARRAY(
                SELECT ctid FROM work WHERE ctid = ANY (places) FOR NO KEY UPDATE SKIP LOCKED
            );
        ELSE
            places := ARRAY(
                SELECT ctid FROM work WHERE id = ANY (ids) FOR NO KEY UPDATE SKIP LOCKED
            );
        END IF;
        IF layout IN ('moved', 'split') THEN
            WITH gone AS (DELETE FROM work WHERE ctid = ANY (places) RETURNING id, args)
            INSERT INTO results (id, args, state, attempts, finished_at, expires_at, output, history)
            SELECT id, args, 'completed', 1, n, n, CASE WHEN with_output THEN id::text END,
                repeat('h', 60)
            FROM gone;
        ELSE
            UPDATE work SET state = 'completed', attempts = 1, finished_at = n, expires_at = n,
                claimed_at = NULL, worker = NULL, exchange = NULL,
                output = CASE WHEN with_output THEN id::text END, history = repeat('h', 60)
            WHERE ctid = ANY (places);
        END IF;
        COMMIT;
        ids := claimed.ids;
        places := claimed.places;
    END LOOP;
END $$;

CREATE PROCEDURE prune(layout text) LANGUAGE plpgsql AS $$
DECLARE
    places tid[];
    apart uuid[];
BEGIN
    FOR n IN 0..99 LOOP
        IF layout IN ('moved', 'split') THEN
            places := ARRAY(SELECT ctid FROM results ORDER BY expires_at LIMIT 500 FOR UPDATE);
            WITH gone AS (DELETE FROM results WHERE ctid = ANY (places) RETURNING id, args)
            SELECT ARRAY(SELECT id FROM gone WHERE args IS NULL) INTO apart;
        ELSE
            places := ARRAY(
                SELECT ctid FROM work WHERE expires_at IS NOT NULL
                ORDER BY expires_at LIMIT 500 FOR UPDATE
            );
            WITH gone AS (DELETE FROM work WHERE ctid = ANY (places) RETURNING id, args)
            SELECT ARRAY(SELECT id FROM gone WHERE args IS NULL) INTO apart;
        END IF;
        ASSERT cardinality(places) = 500;
        IF layout = 'split' THEN
            DELETE FROM jobs WHERE id = ANY (apart);
        ELSE
            DELETE FROM long_args WHERE id = ANY (apart);
        END IF;
        COMMIT;
    END LOOP;
END $$;

SELECT format('CALL set_up(%L)', layout),
    format('CALL mark(%s, ''start'')', trial),
    format('CALL enqueue(%L, %s)', layout, bytes),
    format('CALL mark(%s, ''enqueue'')', trial),
    format('CALL burn_down(%L, %s)', layout, bytes),
    format('CALL mark(%s, ''work'')', trial),
    format('CALL prune(%L)', layout),
    'VACUUM work, results, jobs, long_args, claims',
    format('CALL mark(%s, ''tidy'')', trial)
FROM generate_series(1, 3) AS round, unnest('{10,500}'::integer[]) AS bytes,
    unnest('{inline,long_args,hot,moved,split}'::text[]) AS layout,
    format('%L, %s, %s', layout, bytes, round) AS trial
ORDER BY round, bytes
\gexec

\echo '| Arguments, bytes | Layout | Enqueue, µs | Claim and finish | Prune and vacuum | In all | WAL, bytes |'
\echo '|--:|---|--:|--:|--:|--:|--:|'
WITH trials AS (
    SELECT layout, bytes, array_agg(cpu / 1000.0 / 50000 ORDER BY cpu) AS at,
        (max(wal) - min(wal)) / 50000 AS wal
    FROM marks GROUP BY layout, bytes, round
)
SELECT format(
    '| %s | %s | %s | %s | %s | %s | %s |', bytes, layout,
    round(percentile_disc(0.5) WITHIN GROUP (ORDER BY at[2] - at[1]), 1),
    round(percentile_disc(0.5) WITHIN GROUP (ORDER BY at[3] - at[2]), 1),
    round(percentile_disc(0.5) WITHIN GROUP (ORDER BY at[4] - at[3]), 1),
    round(percentile_disc(0.5) WITHIN GROUP (ORDER BY at[4] - at[1]), 1),
    round(percentile_disc(0.5) WITHIN GROUP (ORDER BY wal))
)
FROM trials GROUP BY bytes, layout
ORDER BY bytes, array_position('{inline,long_args,hot,moved,split}', layout);

-- Two methods by which tenants take turns, from the enqueue to the claim. `held` is a tenant with
-- 100,000 jobs that may not be claimed.
--
--   none      one index scan, in the order of arrival
--   rotation  a claim reads the first lanes, takes some jobs of each, and moves those lanes on
--   stamps    an enqueue stamps each job from its tenant's locked counter, and one index scan claims
CREATE TABLE public.turn_marks (method text, tenants integer, held boolean, cpu numeric[]);
CREATE FUNCTION public.cpu() RETURNS numeric LANGUAGE sql
RETURN split_part(pg_read_file('/proc/self/schedstat'), ' ', 1)::bigint / 1000.0 / 50000;

CREATE PROCEDURE public.take_turns(method text, tenants integer, held boolean) LANGUAGE plpgsql AS $$
DECLARE
    reach integer := least(tenants, 100);
    times numeric[];
    first tid[];
    locked tid[];
BEGIN
    DROP SCHEMA IF EXISTS trial CASCADE;
    CREATE SCHEMA trial;
    CREATE TABLE work (
        id uuid PRIMARY KEY, state text DEFAULT 'ready', queue text DEFAULT 'default',
        kind text DEFAULT 'work', priority smallint DEFAULT 0, due_at bigint DEFAULT 0, tenant text,
        stamp bigint, args text DEFAULT '{}'
    ) WITH (autovacuum_enabled = off);
    CREATE TABLE lanes (tenant text PRIMARY KEY, turn bigint, open boolean DEFAULT true)
    WITH (autovacuum_enabled = off);
    IF method = 'rotation' THEN
        CREATE INDEX ON work (queue, kind, tenant, priority DESC, due_at, id) WHERE state = 'ready';
        CREATE INDEX ON lanes (turn, tenant) WHERE open;
    ELSE
        CREATE INDEX ON work (queue, kind, priority DESC, stamp, id) WHERE state = 'ready';
    END IF;
    INSERT INTO work (id, tenant, stamp)
    SELECT lpad(to_hex(n + 1000000), 32, '0')::uuid, 'held', n FROM generate_series(1, 100000) AS n WHERE held;
    INSERT INTO lanes SELECT 'held', 0, false WHERE held;
    COMMIT;

    times := ARRAY[cpu()];
    FOR batch IN 0..49 LOOP
        IF method = 'stamps' THEN
            WITH given AS (
                SELECT (n % tenants)::text AS tenant, array_agg(lpad(to_hex(n), 32, '0')::uuid) AS ids
                FROM generate_series(batch * 1000, batch * 1000 + 999) AS n GROUP BY 1
            )
            INSERT INTO work (id, tenant, stamp)
            SELECT id, tenant, number + coalesce((SELECT turn FROM lanes WHERE tenant = given.tenant), 0)
            FROM given, unnest(ids) WITH ORDINALITY AS job (id, number);
            INSERT INTO lanes SELECT (n % tenants)::text, count(*)
            FROM generate_series(batch * 1000, batch * 1000 + 999) AS n GROUP BY 1
            ON CONFLICT (tenant) DO UPDATE SET turn = lanes.turn + excluded.turn;
        ELSE
            INSERT INTO work (id, tenant, stamp) SELECT lpad(to_hex(n), 32, '0')::uuid, n % tenants, 0
            FROM generate_series(batch * 1000, batch * 1000 + 999) AS n;
        END IF;
        COMMIT;
    END LOOP;

    times := times || cpu();
    INSERT INTO lanes SELECT n, 0 FROM generate_series(0, tenants - 1) AS n WHERE method = 'rotation';
    FOR batch IN 0..49 LOOP
        IF method = 'rotation' THEN
            first := ARRAY(SELECT ctid FROM lanes WHERE open ORDER BY turn, tenant LIMIT reach);
            locked := ARRAY(
                SELECT job.ctid FROM lanes, LATERAL (
                    SELECT ctid FROM work
                    WHERE state = 'ready' AND queue = 'default' AND kind = 'work' AND tenant = lanes.tenant
                    ORDER BY priority DESC, due_at, id LIMIT 1000 / reach FOR NO KEY UPDATE SKIP LOCKED
                ) AS job WHERE lanes.ctid = ANY (first)
            );
            UPDATE lanes SET turn = turn + 1000 / reach WHERE ctid = ANY (first);
        ELSE
            locked := ARRAY(
                SELECT ctid FROM work
                WHERE state = 'ready' AND queue = 'default' AND kind = 'work' AND tenant <> 'held'
                ORDER BY priority DESC, stamp, id LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
            );
        END IF;
        ASSERT cardinality(locked) = 1000;
        UPDATE work SET state = 'running' WHERE ctid = ANY (locked);
        COMMIT;
    END LOOP;
    INSERT INTO turn_marks VALUES (method, tenants, held, times || cpu());
END $$;

SELECT format('CALL take_turns(%L, %s, %L)', method, tenants, held)
FROM generate_series(1, 3) AS round, unnest('{2,1000}'::integer[]) AS tenants,
    unnest('{none,rotation,stamps}'::text[]) AS method, unnest('{f,t}'::boolean[]) AS held
WHERE method <> 'none' OR NOT held ORDER BY round
\gexec

\echo
\echo '| Tenants | Beside a held one | Method | Enqueue, µs | Claim |'
\echo '|--:|---|---|--:|--:|'
SELECT format(
    '| %s | %s | %s | %s | %s |', tenants, CASE WHEN held THEN 'yes' ELSE 'no' END, method,
    round(percentile_disc(0.5) WITHIN GROUP (ORDER BY cpu[2] - cpu[1]), 1),
    round(percentile_disc(0.5) WITHIN GROUP (ORDER BY cpu[3] - cpu[2]), 1)
)
FROM turn_marks GROUP BY tenants, held, method ORDER BY tenants, held, method;
