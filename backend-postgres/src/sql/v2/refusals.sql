-- What a process of format 1 calls, if it was connected during the migration. Format 1 takes WD003
-- as final and shows its message, while a missing function would only puzzle. No function of format
-- 2 has these names and arguments, except `heartbeat`, whose answer ends such a worker.
--
-- The results are exactly as they were, or a prepared statement would fail with another error.

CREATE FUNCTION {schema}.refuse() RETURNS void LANGUAGE plpgsql {settings} AS $$
BEGIN
    RAISE 'the store in schema "%" has been migrated to format 2, and this release''s format is 1; '
        'upgrade winddown', current_schema() USING ERRCODE = 'WD003';
END $$;

CREATE TYPE {schema}.format_1_job AS (
    id uuid, queue {schema}.job_name, kind {schema}.job_name, args text, options text,
    priority {schema}.job_priority, state text COLLATE "C",
    attempts integer, interruptions integer, crashes integer, crash_streak integer,
    created_at bigint, due_at bigint, finished_at bigint, checkpoint text, output text,
    history text, worker uuid, key text COLLATE "C", key_limit bigint, turn bigint, parents uuid[],
    cancel_cause text, cancelled_by uuid
);

CREATE FUNCTION {schema}.enqueue(
    uuid[], text[], text[], text[], text[], smallint[], bigint[], bigint[], boolean
) RETURNS void LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

-- An enqueue that had begun, and waited for the migration's lock, goes on to call this.
CREATE FUNCTION {schema}.plain_rows(
    uuid[], text[], text[], text[], text[], smallint[], bigint[], bigint[], bigint
) RETURNS TABLE (
    id uuid, queue text, kind text, args text, options text, priority smallint,
    created_at bigint, due_at bigint, state text
) LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

CREATE FUNCTION {schema}.admit(
    {schema}.new_job[], integer, OUT collided uuid[], OUT holders uuid[], OUT woken text[]
) LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

-- And an admit goes on to call this.
CREATE FUNCTION {schema}.hold_parents(uuid[]) RETURNS void
LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

CREATE FUNCTION {schema}.find_job(uuid) RETURNS SETOF {schema}.format_1_job
LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

CREATE FUNCTION {schema}.list(text, text, text, text[], uuid, bigint)
RETURNS TABLE (job {schema}.format_1_job, next uuid)
LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

CREATE FUNCTION {schema}.reads_as(text, bigint, bigint) RETURNS text
LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

CREATE FUNCTION {schema}.change(
    uuid[], text[], text, bigint, bigint, OUT changed uuid[], OUT woken text[]
) LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

CREATE FUNCTION {schema}.configure(text, text, bigint, bigint) RETURNS void
LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

CREATE FUNCTION {schema}.ready_heads() RETURNS TABLE (name text, oldest bigint)
LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

CREATE FUNCTION {schema}.count_held(uuid) RETURNS bigint
LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

CREATE FUNCTION {schema}.request_stop(uuid) RETURNS boolean
LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

CREATE FUNCTION {schema}.settle_in_transaction({schema}.settlement[]) RETURNS text[]
LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';

CREATE FUNCTION {schema}.leave(uuid, bigint) RETURNS SETOF {schema}.orphan
LANGUAGE plpgsql {settings} AS 'BEGIN PERFORM refuse(); END';
