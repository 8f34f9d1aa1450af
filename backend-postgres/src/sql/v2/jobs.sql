-- The longest arguments that stay in a job's row. Writing these again costs less than a look-up.
CREATE FUNCTION {schema}.short_args() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 256;

-- What args and args_bytes hold in the row of a job with these arguments. args stays JSON, so
-- that an application's index on one of its fields does not fail.
CREATE FUNCTION {schema}.args_in_row(args text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN octet_length(args) > {schema}.short_args() THEN 'null' ELSE args END;

CREATE FUNCTION {schema}.bytes_apart(args text) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN CASE WHEN octet_length(args) > {schema}.short_args() THEN octet_length(args) END;

-- Whether arguments in a job's row belong in long_args. Beyond 2 KiB the server has stored them
-- apart by itself, and moving a batch of those could take any time.
CREATE FUNCTION {schema}.must_move(args text) RETURNS boolean LANGUAGE sql STABLE
RETURN octet_length(args) > {schema}.short_args() AND pg_column_size(args) <= 2048;

-- Moves the long arguments of locked jobs that were enqueued with plain SQL. This comes before their
-- first change of state. A trigger would do it sooner, but would slow every enqueue.
CREATE FUNCTION {schema}.move_args(ids uuid[]) RETURNS void LANGUAGE plpgsql {settings} AS $$
BEGIN
    INSERT INTO long_args SELECT id, args FROM jobs WHERE id = ANY (ids)
    ON CONFLICT (job) DO UPDATE SET args = excluded.args;
    UPDATE jobs SET args = 'null', args_bytes = octet_length(args) WHERE id = ANY (ids);
END $$;

-- The state that a job reads as.
CREATE FUNCTION {schema}.state_at(state text, due_at bigint, present bigint) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN state = 'scheduled' AND due_at <= present THEN 'ready' ELSE state END;

-- The state of a job that has nothing left to wait for but its time.
CREATE FUNCTION {schema}.state_when_due(due_at bigint) RETURNS text LANGUAGE sql VOLATILE
RETURN CASE WHEN due_at > {schema}.now_ms() THEN 'scheduled' ELSE 'ready' END;

-- Whether a job in this state has neither started nor ended.
CREATE FUNCTION {schema}.is_pending(state text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN coalesce(state IN ('waiting', 'scheduled', 'ready'), false);
