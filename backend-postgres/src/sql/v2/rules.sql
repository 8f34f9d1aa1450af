-- What a check looks for, and how it mends that.

-- The tables in the order of the walk. Each has its primary key, the job that a row is about, and
-- how many rows of other tables the rules read for it.
CREATE FUNCTION {schema}.checked_tables()
RETURNS TABLE (number integer, name text, key text[], job text, parts text)
LANGUAGE sql IMMUTABLE AS $$ VALUES
    (1, 'jobs', '{id}'::text[], 'id', 'count_parts(state, entries, message_count, parents)'),
    (2, 'long_args', '{job}', 'job', '0'),
    (3, 'journal', '{job, number}', 'job', '0'),
    (4, 'unique_keys', '{key}', 'holder', '0'),
    (5, 'waits', '{parent, dependant}', 'dependant', '0'),
    (6, 'pins', '{parent, dependant}', 'dependant', '0'),
    (7, 'keys', '{name}', 'NULL', 'least(greatest(in_progress, 0), most_parts())'),
    (8, 'queue_settings', '{name}', 'NULL', '0'),
    (9, 'tenant_settings', '{queue, tenant}', 'NULL', '0'),
    (10, 'lanes', '{queue, tenant, priority, kind}', 'NULL', '0'),
    (11, 'tenant_jobs', '{tenant, job}', 'job', '0'),
    (12, 'follow_ups', '{job}', 'job', '0'),
    (13, 'children', '{child}', 'child', '0'),
    (14, 'messages', '{job, name, position}', 'job', '0'),
    (15, 'post', '{job, number}', 'job', '0'),
    (16, 'workers', '{id}', 'NULL', '0')
$$;

-- The rules, in the order of their mends.
--
-- broken is a condition on the row `it`. It is judged in one snapshot, so it must be false after
-- every commit of winddown's own. It uses no EXISTS, for which the planner may hash a whole table.
--
-- mend is a statement. The row is locked and its ctid is $1; $2 and $3 are the history and the time
-- to keep for a job that fails. In problem, each %L stands for a column of the row's key.
CREATE FUNCTION {schema}.rules() RETURNS TABLE (subject text, problem text, broken text, mend text)
LANGUAGE sql IMMUTABLE AS $rules$ VALUES
    ('jobs', 'its state is unknown',
        $$NOT is_known(state)$$,
        $$SELECT fail_damaged(id, $2, $3) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'its arguments are missing',
        $$is_unfinished(state) AND args_bytes IS NOT NULL
            AND (SELECT true FROM long_args WHERE job = it.id) IS NULL$$,
        $$SELECT fail_damaged(id, $2, $3) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'a part of its journal is missing',
        $$is_unfinished(state) AND entries IS NOT NULL
            AND entries <> (SELECT count(*) FROM journal WHERE job = it.id AND number <= it.entries)$$,
        $$SELECT fail_damaged(id, $2, $3) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'a part of its mailbox is missing',
        $$is_unfinished(state) AND message_count > 0
            AND message_count > (SELECT count(*) FROM messages WHERE job = it.id)$$,
        $$SELECT fail_damaged(id, $2, $3) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'it has a wrong count of its messages',
        $$(
            SELECT (count(*), count(*) FILTER (WHERE key IS NOT NULL AND reporter IS NULL))
                    <> (coalesce(it.message_count, 0), coalesce(it.sent_count, 0))
                AND NOT (is_unfinished(it.state) AND count(*) < coalesce(it.message_count, 0))
            FROM messages WHERE job = it.id
        )$$,
        $$UPDATE jobs SET (message_count, sent_count) = (
            SELECT count(*), count(*) FILTER (WHERE key IS NOT NULL AND reporter IS NULL)
            FROM messages WHERE job = jobs.id
        ) WHERE ctid = $1$$),
    ('jobs', 'it is parked, but its marks cannot be read',
        $$coalesce(state = 'scheduled', false)
            AND (jsonb_typeof(marks) <> 'object' OR marks @? 'strict $.* ? (@.type() != "number")')$$,
        $$SELECT wake(id), store_unblocks(ARRAY[wake_up(id)]) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'it is parked, but has a message that should have woken it',
        $$coalesce(state = 'scheduled', false) AND marks IS NOT NULL AND is_beyond(id, marks)$$,
        $$SELECT wake(id), store_unblocks(ARRAY[wake_up(id)]) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'its follow-up is missing',
        $$has_follow_up AND (SELECT true FROM follow_ups WHERE job = it.id) IS NULL$$,
        $$UPDATE jobs SET has_follow_up = NULL WHERE ctid = $1$$),
    ('jobs', 'it is a child that has lost its record, so its caller will never have its report',
        $$caller IS NOT NULL AND (SELECT true FROM children WHERE child = it.id) IS NULL
            -- It may have ended before its caller was stored.
            AND (SELECT is_unfinished(state) AND created_at < it.created_at FROM jobs WHERE id = it.caller)
            AND NOT has_reported(id, caller)$$,
        $$SELECT fail_caller(id, caller, $2, $3) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'its list of parents cannot be read',
        $$parents IS NOT NULL AND parents <> array_remove(ARRAY(SELECT unnest(parents)), NULL)$$,
        $$UPDATE jobs SET parents = array_remove(ARRAY(SELECT unnest(parents)), NULL)
            WHERE ctid = $1$$),
    ('jobs', 'its cause of cancelling cannot be read',
        $$cancel_cause NOT IN ('requested', 'too_late')
            AND (cancel_cause NOT IN ('replaced', 'parent', 'caller') OR cancelled_by IS NULL)$$,
        $$UPDATE jobs SET cancel_cause = CASE WHEN state = 'cancelled' OR keep_after_cancel IS NOT NULL
            THEN 'requested' END WHERE ctid = $1$$),
    ('jobs', 'a count of its runs is negative',
        $$least(attempts, interruptions, crashes, crash_streak) < 0$$,
        $$UPDATE jobs SET attempts = greatest(attempts, 0), crashes = greatest(crashes, 0),
            interruptions = greatest(interruptions, 0), crash_streak = greatest(crash_streak, 0)
            WHERE ctid = $1$$),
    ('jobs', 'its key has no usable limit',
        $$key IS NOT NULL AND coalesce(key_limit, 0) < 1$$,
        $$UPDATE jobs SET key_limit = 1 WHERE ctid = $1$$),
    ('jobs', 'its state is final, but it has not ended',
        $$state IN ('completed', 'failed', 'cancelled')
            AND (finished_at IS NULL OR place IS NOT NULL OR worker IS NOT NULL)$$,
        $$SELECT store_unblocks(end_job(id, state,
            CASE state WHEN 'cancelled' THEN coalesce(cancel_cause, 'requested') END, cancelled_by, $3
        )) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'it is unfinished, but has the times of an end',
        $$is_unfinished(state) AND (finished_at IS NOT NULL OR expires_at IS NOT NULL)$$,
        $$UPDATE jobs SET finished_at = NULL, expires_at = NULL WHERE ctid = $1$$),
    ('jobs', 'it is not running, but has a worker',
        $$is_pending(state) AND num_nonnulls(worker, cancelling, keep_after_cancel) > 0$$,
        $$UPDATE jobs SET claimed_at = NULL, worker = NULL, exchange = NULL, cancelling = NULL,
            keep_after_cancel = NULL WHERE ctid = $1$$),
    ('jobs', 'it is running, and has no worker',
        $$state = 'running' AND (SELECT true FROM workers WHERE id = it.worker) IS NULL$$,
        $$SELECT make_orphan(id) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'it is not waiting, but has a place in a line or parents to wait for',
        $$state IN ('scheduled', 'ready', 'running') AND num_nonnulls(place, parents_left) > 0$$,
        $$UPDATE jobs SET place = NULL, parents_left = NULL WHERE ctid = $1$$),
    ('jobs', 'it is waiting, but not for its parents or in a line',
        $$state = 'waiting' AND (key IS NULL OR coalesce(place, 0) < 1) AND coalesce(parents_left, 0)
            IS DISTINCT FROM (
                SELECT nullif(count(*), 0) FROM waits
                WHERE parent = ANY (it.parents) AND dependant = it.id
            )$$,
        $$SELECT wait_again(jobs) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'a parent is not pinned for it',
        $$parents IS NOT NULL AND state <> 'completed' AND (
            SELECT true FROM unnest(it.parents) AS named
            WHERE (SELECT true FROM pins WHERE parent = named AND dependant = it.id) IS NULL
                AND (SELECT true FROM jobs WHERE id = named)
            LIMIT 1
        )$$,
        $$INSERT INTO pins (parent, dependant, ended)
            SELECT named, id, finished_at IS NOT NULL FROM jobs, unnest(parents) AS named
            WHERE ctid = $1 ON CONFLICT DO NOTHING$$),
    ('jobs', 'it is final, and would never be pruned',
        $$finished_at IS NOT NULL AND expires_at IS NULL
            AND (SELECT true FROM pins WHERE parent = it.id AND overdue LIMIT 1) IS NULL
            AND (SELECT true FROM unblocks WHERE parent = it.id LIMIT 1) IS NULL$$,
        $$UPDATE jobs SET expires_at = now_ms() + $3 WHERE ctid = $1$$),
    ('jobs', 'it is in progress, but its key has no count',
        $$key IS NOT NULL AND is_in_progress(state, place, parents_left, finished_at)
            AND (SELECT true FROM keys WHERE name = it.key) IS NULL$$,
        $$SELECT recount_key(key) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'it is at the head of its line, which has room but does not move',
        $$place IS NOT NULL
            AND key_limit > coalesce((SELECT in_progress FROM keys WHERE name = it.key), 0)
            AND (SELECT true FROM unblocks WHERE key = it.key LIMIT 1) IS NULL
            AND (SELECT true FROM jobs WHERE key = it.key AND place < it.place
                ORDER BY place DESC LIMIT 1) IS NULL$$,
        $$SELECT recount_key(key) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'it is not listed under its tenant',
        $$coalesce(tenant <> '' AND state <> 'scheduled', false)
            AND (SELECT true FROM tenant_jobs WHERE tenant = it.tenant AND job = it.id) IS NULL$$,
        $$SELECT list_by_tenant(ARRAY[id]) FROM jobs WHERE ctid = $1$$),
    ('jobs', 'it is ready, but its tenant has no lane for it',
        $$coalesce(state = 'ready' AND tenant <> '' AND NOT suspect, false) AND (
            SELECT true FROM lanes
            WHERE queue = it.queue AND tenant = it.tenant AND priority = it.priority AND kind = it.kind
        ) IS NULL AND NOT (SELECT noted_lanes('ready')) ? (queue, tenant, kind, priority)::text$$,
        $$SELECT mend_lane(queue, tenant, priority, kind) FROM jobs WHERE ctid = $1$$),

    ('long_args', 'it is not stored, but its arguments are left',
        $$(SELECT true FROM jobs WHERE id = it.job) IS NULL$$,
        $$DELETE FROM long_args WHERE ctid = $1$$),
    ('journal', 'it is not stored, but an entry of its journal is left',
        $$(SELECT true FROM jobs WHERE id = it.job) IS NULL$$,
        $$DELETE FROM journal WHERE ctid = $1$$),
    ('tenant_jobs', 'it is listed under the tenant %L, but is not stored with it',
        $$it.tenant IS DISTINCT FROM (SELECT tenant FROM jobs WHERE id = it.job)$$,
        $$DELETE FROM tenant_jobs WHERE ctid = $1$$),
    ('unique_keys', 'it holds the unique key %L, but is not stored with it',
        $$expires_at IS NULL
            AND it.key IS DISTINCT FROM (SELECT unique_key FROM jobs WHERE id = it.holder)$$,
        $$DELETE FROM unique_keys WHERE ctid = $1$$),

    ('waits', 'it is not stored or does not wait, but its wait for the parent %L is left',
        $$(SELECT parents_left > 0 AND finished_at IS NULL FROM jobs WHERE id = it.dependant)
            IS NOT TRUE$$,
        $$DELETE FROM waits WHERE ctid = $1$$),
    ('waits', 'it waits for the parent %L, which is not stored or will never unblock it',
        $$NOT will_tell(parent, retries)$$,
        $$SELECT remind_parent(waits) FROM waits WHERE ctid = $1$$),
    ('pins', 'it is not stored or has completed, but still pins the parent %L',
        $$coalesce((SELECT state = 'completed' FROM jobs WHERE id = it.dependant), true)$$,
        $$SELECT store_unblocks(unpin(ARRAY[dependant], ARRAY[parent])) FROM pins WHERE ctid = $1$$),

    ('follow_ups', 'it is not stored, but its follow-up is left',
        $$(SELECT true FROM jobs WHERE id = it.job) IS NULL$$,
        $$DELETE FROM follow_ups WHERE ctid = $1$$),
    ('follow_ups', 'it has a follow-up that would never be made',
        $$(SELECT has_follow_up IS NOT TRUE FROM jobs WHERE id = it.job)$$,
        $$UPDATE jobs SET has_follow_up = true WHERE id = (SELECT job FROM follow_ups WHERE ctid = $1)$$),
    ('children', 'it has ended or is not stored, but has not reported to its caller',
        $$(SELECT finished_at IS NULL FROM jobs WHERE id = it.child) IS NOT TRUE$$,
        $$SELECT store_unblocks(report(child)) FROM children WHERE ctid = $1$$),
    ('children', 'it is a child whose end would not be reported',
        $$(SELECT caller IS DISTINCT FROM it.caller FROM jobs WHERE id = it.child)$$,
        $$UPDATE jobs SET caller = tie.caller FROM children AS tie WHERE tie.ctid = $1 AND id = tie.child$$),
    ('children', 'its caller is not stored or will never cancel it',
        $$keep IS NOT NULL AND NOT will_tell(caller, retries)$$,
        $$WITH mended AS (
            UPDATE children
            SET retries = least(retries, (SELECT coalesce(retries, 0) FROM jobs WHERE id = children.caller))
            WHERE ctid = $1 RETURNING caller
        ) SELECT store_unblocks(looks(ARRAY[caller])) FROM mended$$),
    ('messages', 'it is not stored, but a message of its mailbox is left',
        $$(SELECT true FROM jobs WHERE id = it.job) IS NULL AND NOT will_deliver(job)$$,
        $$DELETE FROM messages WHERE ctid = $1$$),
    ('messages', 'a report in its mailbox has no final state',
        $$reporter IS NOT NULL AND coalesce(state, '') NOT IN ('completed', 'failed', 'cancelled')$$,
        $$UPDATE messages SET state = 'failed' WHERE ctid = $1$$),
    ('post', 'a message for it would never be delivered',
        $$NOT will_deliver(job)$$,
        $$SELECT store_unblocks(ARRAY[delivery(job)]) FROM post WHERE ctid = $1$$),

    ('keys', 'the key %L has a wrong count of jobs in progress',
        $$in_progress IS DISTINCT FROM nullif(true_count(name), 0)$$,
        $$SELECT recount_key(name) FROM keys WHERE ctid = $1$$),
    ('queue_settings', 'the queue %L has a limit below 1',
        $$least(concurrency, rate_jobs, tenant_concurrency, tenant_rate_jobs) < 1$$,
        $$UPDATE queue_settings SET concurrency = usable(concurrency), rate_jobs = usable(rate_jobs),
            tenant_concurrency = usable(tenant_concurrency), tenant_rate_jobs = usable(tenant_rate_jobs)
            WHERE ctid = $1$$),
    ('tenant_settings', 'in the queue %L, the tenant %L has a limit below 1 or a weight outside 1 to 1000',
        $$least(concurrency, rate_jobs, weight) < 1 OR weight > 1000$$,
        $$WITH mended AS (
            UPDATE tenant_settings SET concurrency = usable(concurrency), rate_jobs = usable(rate_jobs),
                weight = least(usable(weight), 1000) WHERE ctid = $1 RETURNING queue, tenant
        ) SELECT note_room(queue, tenant) FROM mended$$),
    ('lanes', 'in the queue %L, the tenant %L has a lane with no jobs',
        $$coalesce(tenant <> '', false) AND NOT has_jobs(queue, tenant, priority, kind)
            AND NOT (SELECT noted_lanes('gone')) ? (queue, tenant)::text$$,
        $$SELECT mend_lane(queue, tenant, priority, kind) FROM lanes WHERE ctid = $1$$),
    ('lanes', 'in the queue %L, the tenant %L is not paused, but has a lane that would never open',
        $$coalesce(opens_at = never(), false)
            AND (SELECT paused FROM tenant_settings WHERE queue = it.queue AND tenant = it.tenant) IS NOT TRUE
            AND NOT (SELECT noted_lanes('room')) ? (queue, tenant)::text$$,
        $$SELECT mend_lane(queue, tenant, priority, kind) FROM lanes WHERE ctid = $1$$),
    ('lanes', 'in the queue %L, the tenant %L has a lane whose turn would never come',
        $$(
            SELECT it.turn::numeric - turn <= longest_lead() FROM rounds
            WHERE queue = it.queue AND priority = it.priority
        ) IS NOT TRUE$$,
        $$SELECT bring_back(lanes) FROM lanes WHERE ctid = $1$$),
    ('workers', 'a part of the record of the worker %L is missing',
        $$(SELECT true FROM exchanges WHERE worker = it.id) IS NULL
            OR (SELECT true FROM settlings WHERE worker = it.id) IS NULL$$,
        $$SELECT complete_record(id) FROM workers WHERE ctid = $1$$)
$rules$;

-- Whether the end that follows this many retries of a job will reach its dependants and children.
CREATE FUNCTION {schema}.will_tell(job_id uuid, its_retries integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT awaited AND finished_at IS NULL AND coalesce(retries, 0) = its_retries FROM jobs WHERE id = job_id
    ) IS TRUE OR EXISTS (SELECT FROM unblocks WHERE parent = job_id AND state IS DISTINCT FROM 'post');
END $$;

CREATE FUNCTION {schema}.will_deliver(job_id uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM unblocks WHERE parent = job_id AND state = 'post');
END $$;

-- An object whose keys are what the arrivals with this event name: lanes if it is 'ready', and otherwise
-- tenants. As a subquery, it is made once for each statement. Null if there are too many to read at
-- every step, so that nothing counts as broken.
CREATE FUNCTION {schema}.noted_lanes(what text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    most_rows CONSTANT integer := 10000;
    most_lanes CONSTANT integer := 50000;
BEGIN
    IF (
        SELECT count(*) > most_rows OR sum(cardinality(priorities)) > most_lanes
        FROM (SELECT priorities FROM arrivals ORDER BY queue, id LIMIT most_rows + 1) AS first
    ) THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT coalesce(jsonb_object_agg(
            CASE what WHEN 'ready' THEN (queue, tenant, kind, priority)::text ELSE (queue, tenant)::text END, true
        ), '{}')
        FROM (SELECT * FROM arrivals WHERE event = what ORDER BY queue, id) AS noted,
            unnest(tenants, kinds, priorities) AS lane (tenant, kind, priority)
    );
END $$;

-- Makes a lane if it has jobs, deletes its tenant's empty lanes, and opens the rest. The next claim
-- closes them again if the tenant has no room.
CREATE FUNCTION {schema}.mend_lane(queue_name text, tenant_name text, its_priority smallint, kind_name text)
RETURNS void LANGUAGE plpgsql {settings} AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(turns_lock(queue_name));
    PERFORM make_lanes(queue_name, its_priority, ARRAY[tenant_name], ARRAY[kind_name]);
    PERFORM delete_empty_lanes(queue_name, ARRAY[tenant_name]);
    PERFORM open_lanes(queue_name, closed_lanes(queue_name, ARRAY[tenant_name]));
END $$;

-- The nearest limit that is allowed.
CREATE FUNCTION {schema}.usable(jobs bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN CASE WHEN jobs < 1 THEN 1 ELSE jobs END;

-- Gives a lane its round's turn, and makes the round if it is missing.
CREATE FUNCTION {schema}.bring_back(lane {schema}.lanes) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    present_turn bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(turns_lock(lane.queue));
    present_turn := (round_of(lane.queue, lane.priority)).turn;
    UPDATE lanes SET turn = present_turn
    WHERE queue = lane.queue AND tenant = lane.tenant AND priority = lane.priority AND kind = lane.kind;
END $$;

-- Ends a locked job as failed, unless a live worker holds it.
CREATE FUNCTION {schema}.fail_damaged(job_id uuid, new_history text, keep bigint) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    UPDATE jobs SET history = new_history
    WHERE id = job_id AND (SELECT NOT gone FROM workers WHERE id = jobs.worker) IS NOT TRUE;
    IF FOUND THEN
        PERFORM store_unblocks(end_job(job_id, 'failed', NULL, NULL, keep));
    END IF;
END $$;

-- Fails a caller whose child cannot report, since the report's name is lost. The locked child then
-- forgets it, or a retry of the caller would count as damaged too.
CREATE FUNCTION {schema}.fail_caller(child uuid, caller_id uuid, new_history text, keep bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM jobs WHERE id = caller_id AND is_unfinished(state) FOR NO KEY UPDATE;
    IF FOUND THEN
        PERFORM fail_damaged(caller_id, new_history, keep);
    END IF;
    UPDATE jobs SET caller = NULL
    WHERE id = child AND (SELECT NOT is_unfinished(state) FROM jobs WHERE id = caller_id);
END $$;

-- Adds the missing rows of a worker's record. A live worker then finds them behind, and joins again.
CREATE FUNCTION {schema}.complete_record(worker_id uuid) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    INSERT INTO exchanges (worker) VALUES (worker_id) ON CONFLICT DO NOTHING;
    INSERT INTO settlings (worker) VALUES (worker_id) ON CONFLICT DO NOTHING;
END $$;

-- Gives a locked job that is running the record of a worker that has left.
CREATE FUNCTION {schema}.make_orphan(job_id uuid) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    worker_id uuid;
BEGIN
    UPDATE jobs SET worker = coalesce(worker, gen_random_uuid()) WHERE id = job_id
    RETURNING worker INTO worker_id;
    INSERT INTO workers (
        id, name, queues, kinds, details, lease, joined_at, expires_at, stopping, gone, format
    ) VALUES (worker_id, 'unknown', '{}', '{}', '{}', 0, now_ms(), now_ms(), true, true, 2);
    PERFORM complete_record(worker_id);
END $$;

-- Makes a locked job wait anew, for its parents and then for its key.
CREATE FUNCTION {schema}.wait_again(job {schema}.jobs) RETURNS void
LANGUAGE plpgsql {settings} AS $$
DECLARE
    admitted record;
BEGIN
    PERFORM FROM jobs WHERE id = ANY (job.parents) FOR KEY SHARE;
    DELETE FROM waits WHERE parent = ANY (job.parents) AND dependant = job.id;
    UPDATE jobs SET place = NULL, parents_left = NULL WHERE id = job.id;
    admitted := wait_for_parents(job.id, job.parents, job.keep_after_parent);
    PERFORM store_unblocks(admitted.made || looks(admitted.awaited));
END $$;

-- Makes the unblock that a wait lacks. A parent that is not stored counts as deleted.
CREATE FUNCTION {schema}.remind_parent(wait {schema}.waits) RETURNS void
LANGUAGE plpgsql {settings} AS $$
DECLARE
    its_retries integer := (SELECT coalesce(retries, 0) FROM jobs WHERE id = wait.parent);
BEGIN
    IF its_retries IS NULL THEN
        PERFORM store_unblocks(ARRAY[(NULL, NULL, wait.parent, 2147483647, 'cancelled')::unblock]);
        RETURN;
    END IF;
    UPDATE waits SET retries = its_retries
    WHERE parent = wait.parent AND dependant = wait.dependant AND retries > its_retries;
    PERFORM store_unblocks(looks(ARRAY[wait.parent]));
END $$;

-- What a key's count should be: its jobs in progress, and those whose unblocks are still stored.
CREATE FUNCTION {schema}.true_count(key_name text) RETURNS bigint
LANGUAGE plpgsql STABLE {settings} AS $$
BEGIN
    RETURN (
        SELECT count(*) FROM jobs
        WHERE key = key_name AND is_in_progress(state, place, parents_left, finished_at)
    ) + (SELECT count(*) FROM unblocks WHERE key = key_name AND freed);
END $$;

-- Puts a key's count right, and has its line moved. The caller has the lock on unblocks.
CREATE FUNCTION {schema}.recount_key(key_name text) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    counted bigint := true_count(key_name);
BEGIN
    DELETE FROM keys WHERE name = key_name;
    INSERT INTO keys SELECT key_name, counted WHERE counted > 0;
    PERFORM store_unblocks(ARRAY[(key_name, false, NULL, NULL, NULL)::unblock]);
END $$;
