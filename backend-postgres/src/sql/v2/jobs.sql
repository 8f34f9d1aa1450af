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

-- Adds those of these locked jobs that have a tenant to tenant_jobs. As with move_args, a job that was
-- enqueued with plain SQL needs this before its first change of state.
CREATE FUNCTION {schema}.list_by_tenant(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tenant_jobs SELECT tenant, id FROM jobs WHERE id = ANY (ids) AND coalesce(tenant <> '', false)
    ON CONFLICT DO NOTHING;
END $$;

-- The size of a job's texts, without its journal.
CREATE FUNCTION {schema}.text_bytes(args_bytes integer, args text, options text, history text)
RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN coalesce(args_bytes, octet_length(args))::bigint + coalesce(octet_length(options), 0)
    + coalesce(octet_length(history), 0);

-- How many rows of other tables go when a job is removed.
CREATE FUNCTION {schema}.count_parts(state text, entries integer, messages integer, parents uuid[])
RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN greatest(entries, 0)::bigint + greatest(messages, 0)
    + CASE state WHEN 'completed' THEN 0 ELSE coalesce(cardinality(parents), 0) END;

-- A call that goes through many jobs ends with the one that brings their parts to this number.
CREATE FUNCTION {schema}.most_parts() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN 20000;

-- The journal of a job that has this many entries. If some are missing, it is a single null.
CREATE FUNCTION {schema}.journal_of(job_id uuid, entries integer) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    texts text[] := ARRAY(
        SELECT entry FROM journal WHERE job = job_id AND number <= entries ORDER BY number
    );
BEGIN
    RETURN CASE WHEN cardinality(texts) = entries THEN texts ELSE '{NULL}' END;
END $$;

CREATE FUNCTION {schema}.is_known(state text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN state IN ('waiting', 'scheduled', 'ready', 'running', 'completed', 'failed', 'cancelled');

-- The state that a job reads as.
CREATE FUNCTION {schema}.state_at(state text, due_at bigint, present bigint) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN state = 'scheduled' AND due_at <= present THEN 'ready'
    WHEN {schema}.is_known(state) THEN state
    ELSE 'failed'
END;

-- The state of a job that has nothing left to wait for but its time.
CREATE FUNCTION {schema}.state_when_due(due_at bigint) RETURNS text LANGUAGE sql VOLATILE
RETURN CASE WHEN due_at > {schema}.now_ms() THEN 'scheduled' ELSE 'ready' END;

-- The state of a job once it is unblocked. One that was due when it was stored stays due, even if
-- the clock has been set back. A state that was changed outside winddown stays as it is.
CREATE FUNCTION {schema}.state_unblocked(state text, due_at bigint, created_at bigint) RETURNS text
LANGUAGE sql VOLATILE
RETURN CASE
    WHEN state <> 'waiting' THEN state
    WHEN due_at <= created_at THEN 'ready'
    ELSE {schema}.state_when_due(due_at)
END;

-- Whether a job in this state has neither started nor ended.
CREATE FUNCTION {schema}.is_pending(state text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN coalesce(state IN ('waiting', 'scheduled', 'ready'), false);

-- Whether a job in this state is still to end.
CREATE FUNCTION {schema}.is_unfinished(state text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN {schema}.is_pending(state) OR state = 'running';

-- Whether a job counts against its key's limit, if it has a key.
CREATE FUNCTION {schema}.is_in_progress(
    state text, place bigint, parents_left integer, finished_at bigint
) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN state <> 'waiting' AND place IS NULL AND parents_left IS NULL AND finished_at IS NULL;

-- Whether an error is a rejection. It must take in all that error.rs does, or one row could fail every
-- call. It sees less of an error, and in doubt says yes, which only leaves a write for later.
CREATE FUNCTION {schema}.is_rejection(code text, context text) RETURNS boolean
LANGUAGE plpgsql STABLE {settings} AS $$
BEGIN
    IF left(code, 2) IN ('09', '21', '22', '23', '27', '2F', '38', '39', '44', '54', 'P0') THEN
        RETURN true;
    ELSIF split_part(context, chr(10), 1) LIKE '%RAISE%' THEN
        -- A trigger may raise any code. That word is the same in every language of the server.
        RETURN left(code, 2) NOT IN ('08', '25', '40', '53', '57') AND code NOT IN ('55P03', 'WD003');
    END IF;
    -- A row's security policy has the code of a missing right.
    RETURN code = '42501' AND (
        SELECT bool_and(has_table_privilege(name, needed))
        FROM unnest('{SELECT, INSERT, UPDATE, DELETE}'::text[]) AS needed, unnest(ARRAY[
            'jobs', 'long_args', 'journal', 'removed', 'unique_keys', 'keys', 'waits', 'pins', 'unblocks',
            'tenant_jobs', 'tenant_settings', 'arrivals', 'lanes', 'rounds', 'follow_ups', 'messages', 'post',
            'children'
        ]) AS name
    );
END $$;
