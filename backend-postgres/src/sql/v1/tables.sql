-- Times are whole Unix milliseconds on the server's clock. now() would be the transaction's start.
CREATE FUNCTION {schema}.now_ms() RETURNS bigint LANGUAGE sql VOLATILE
RETURN floor(date_part('epoch', clock_timestamp()) * 1000)::bigint;

-- A UUIDv7 that is ordered to the microsecond, for jobs that are enqueued with plain SQL.
CREATE FUNCTION {schema}.new_job_id() RETURNS uuid LANGUAGE sql VOLATILE
RETURN (
    SELECT (lpad(to_hex(micros / 1000), 12, '0') || '7' || lpad(to_hex(micros % 1000 * 4), 3, '0')
        || right(gen_random_uuid()::text, 17))::uuid
    FROM (SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) AS clock (micros)
);

-- One row. A release may use the store if its own format is from oldest_usable to version.
CREATE TABLE {schema}.store_format (
    version integer PRIMARY KEY,
    oldest_usable integer NOT NULL
);
INSERT INTO {schema}.store_format VALUES (1, 1);

-- Unlike a table's constraints, a domain's are not checked again at each update of the row.
CREATE DOMAIN {schema}.job_name AS text COLLATE "C"
    CONSTRAINT name_is_1_to_128_bytes CHECK (octet_length(VALUE) BETWEEN 1 AND 128);
CREATE DOMAIN {schema}.job_priority AS smallint
    CONSTRAINT priority_is_within_1000 CHECK (VALUE BETWEEN -1000 AND 1000);

-- JSON is kept as text, because jsonb would rewrite it.
CREATE TABLE {schema}.jobs (
    id uuid PRIMARY KEY DEFAULT {schema}.new_job_id(),
    created_at bigint NOT NULL DEFAULT {schema}.now_ms(),
    due_at bigint NOT NULL DEFAULT {schema}.now_ms(),
    -- Set while the job is final.
    finished_at bigint,
    expires_at bigint,
    -- Set while the job is running. The worker and the exchange are the token.
    claimed_at bigint,
    exchange bigint,
    worker uuid,
    attempts integer NOT NULL DEFAULT 0,
    interruptions integer NOT NULL DEFAULT 0,
    crashes integer NOT NULL DEFAULT 0,
    crash_streak integer NOT NULL DEFAULT 0,
    priority {schema}.job_priority NOT NULL DEFAULT 0,
    suspect boolean NOT NULL DEFAULT false,
    -- This default is right for any due_at: a scheduled job that is due counts as ready.
    state text COLLATE "C" NOT NULL DEFAULT 'scheduled',
    queue {schema}.job_name NOT NULL DEFAULT 'default',
    kind {schema}.job_name NOT NULL,
    args text NOT NULL,
    options text,
    checkpoint text,
    output text,
    history text
) WITH (
    -- Every job leaves dead entries at the head of an index, where claims start. Truncating would
    -- lock the table.
    autovacuum_vacuum_scale_factor = 0.05, vacuum_index_cleanup = on, vacuum_truncate = off
);

-- A job is in exactly one of these.
CREATE INDEX jobs_scheduled ON {schema}.jobs (queue, due_at, id) WHERE state = 'scheduled';
CREATE INDEX jobs_ready ON {schema}.jobs (queue, suspect, kind, priority DESC, due_at, id)
    WHERE state = 'ready';
CREATE INDEX jobs_running ON {schema}.jobs (worker, exchange) WHERE worker IS NOT NULL;
CREATE INDEX jobs_final ON {schema}.jobs (expires_at) WHERE expires_at IS NOT NULL;

-- A worker's record is two rows, so that its heartbeats and its exchanges never lock the same one.
CREATE TABLE {schema}.workers (
    id uuid PRIMARY KEY,
    name text NOT NULL,
    expires_at bigint NOT NULL,
    stopping boolean NOT NULL DEFAULT false,
    gone boolean NOT NULL DEFAULT false
) WITH (vacuum_truncate = off);

-- The worker's last exchange. The lock on this row is the fence: it is held to claim for the
-- worker, to mark the worker gone, and to delete it. So none of these can overlap another.
CREATE TABLE {schema}.exchanges (
    worker uuid PRIMARY KEY REFERENCES {schema}.workers ON DELETE CASCADE,
    number bigint NOT NULL DEFAULT 0,
    stale uuid[] NOT NULL DEFAULT '{}',
    locked uuid[] NOT NULL DEFAULT '{}'
) WITH (vacuum_truncate = off);

-- A queue's statistics are nearly always wrong, so the functions leave the planner no choice:
--
-- 1. Their settings rule out sequential and bitmap scans, and hash and merge joins.
-- 2. Each statement on jobs can use one index only. A condition that would let it use another is
--    hidden in coalesce().
-- 3. Rows are locked first, and then changed by their places (ctid), which the lock keeps still.
