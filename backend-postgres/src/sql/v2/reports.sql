-- What a job's end means for its caller, its children and its follow-up.

-- Whether a caller that is stored has this child's report, or will get it.
CREATE FUNCTION {schema}.has_reported(child uuid, caller_id uuid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN has_message(caller_id, '', child::text, child, true) AND EXISTS (SELECT FROM jobs WHERE id = caller_id);
END $$;

-- Posts a child's report. Returns the unblock that delivers it.
CREATE FUNCTION {schema}.post_report(
    caller_id uuid, its_name text, child uuid, its_state text, cause text, other uuid, its_text text
) RETURNS {schema}.unblock LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO post (job, name, digest, key, reporter, state, cancel_cause, cancelled_by, text) VALUES (
        caller_id, its_name, key_digest(caller_id, its_name, child::text, child), child::text, child,
        its_state, cause, other, its_text
    );
    RETURN delivery(caller_id);
END $$;

-- Reports a locked child's end, unless an earlier one has been. A child that is not stored counts as
-- deleted. Returns its unblocks.
CREATE FUNCTION {schema}.report(job_id uuid) RETURNS {schema}.unblock[] LANGUAGE plpgsql AS $$
DECLARE
    tie record;
    job record;
BEGIN
    DELETE FROM children WHERE child = job_id RETURNING caller, name INTO tie;
    IF NOT FOUND THEN
        RETURN '{}';
    END IF;
    SELECT state, cancel_cause, cancelled_by, CASE state WHEN 'completed' THEN output ELSE history END AS text
    INTO job FROM jobs WHERE id = job_id;
    RETURN ARRAY[post_report(
        tie.caller, tie.name, job_id, coalesce(job.state, 'cancelled'), job.cancel_cause, job.cancelled_by, job.text
    )];
END $$;

-- Cancels the children that a caller had at one of its ends, except those that are detached.
-- With only_job, it cancels no other.
CREATE FUNCTION {schema}.cancel_children(
    ended {schema}.unblock, only_job uuid, INOUT budget integer, INOUT made {schema}.unblock[], OUT done boolean
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    tie record;
    one unblock;
BEGIN
    done := true;
    FOR tie IN
        SELECT child, keep FROM children
        WHERE caller = ended.parent AND retries <= ended.retries AND keep IS NOT NULL ORDER BY retries, child
    LOOP
        CONTINUE WHEN tie.child <> only_job;
        IF budget <= 0 THEN
            done := false;
            RETURN;
        END IF;
        PERFORM FROM jobs WHERE id = tie.child FOR NO KEY UPDATE SKIP LOCKED;
        IF NOT FOUND AND (SELECT true FROM jobs WHERE id = tie.child) THEN
            done := false;
            CONTINUE;
        END IF;
        -- The child may have ended, and even been retried, before it was locked.
        UPDATE children SET keep = NULL WHERE child = tie.child;
        CONTINUE WHEN NOT FOUND;

        budget := budget - steps_to_cancel(tie.child);
        FOREACH one IN ARRAY coalesce(request_cancel(tie.child, 'caller', ended.parent, tie.keep), '{}') LOOP
            made := made || one;
        END LOOP;
        EXIT WHEN only_job IS NOT NULL;
    END LOOP;
END $$;

-- What a job's cancel takes from a budget. It has rows for each parent, and its follow-up gets a copy of its journal.
CREATE FUNCTION {schema}.steps_to_cancel(job_id uuid) RETURNS integer LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN 1 + coalesce((
        SELECT (coalesce(cardinality(parents), 0)::bigint + CASE WHEN has_follow_up THEN greatest(entries, 0) ELSE 0 END) / 7
        FROM jobs WHERE id = job_id
    ), 0);
END $$;

-- The unblock that wakes the workers of a job's queue.
CREATE FUNCTION {schema}.wake_up(job_id uuid) RETURNS {schema}.unblock LANGUAGE sql IMMUTABLE
RETURN (NULL, NULL, job_id, NULL, 'ready')::{schema}.unblock;

-- Makes the follow-up of a locked job that has ended, with its mailbox. Returns its unblocks.
CREATE FUNCTION {schema}.make_follow_up(job_id uuid) RETURNS {schema}.unblock[]
LANGUAGE plpgsql AS $$
DECLARE
    new_id uuid := new_job_id();
    present bigint := now_ms();
    ended record;
    follow_up record;
BEGIN
    SELECT * INTO follow_up FROM follow_ups WHERE job = job_id;
    IF NOT FOUND THEN
        RETURN '{}';
    END IF;
    SELECT state, cancel_cause, cancelled_by, history, entries, tenant INTO ended FROM jobs WHERE id = job_id;
    INSERT INTO jobs (
        id, queue, kind, args, args_bytes, options, priority, never_ahead, created_at, due_at, state, tenant
    ) VALUES (
        new_id, follow_up.queue, follow_up.kind, args_in_row(follow_up.args), bytes_apart(follow_up.args),
        follow_up.options, follow_up.priority, nullif(follow_up.never_ahead, false), present, present, 'ready',
        ended.tenant
    );
    IF bytes_apart(follow_up.args) IS NOT NULL THEN
        INSERT INTO long_args VALUES (new_id, follow_up.args);
    END IF;
    IF ended.tenant <> '' THEN
        PERFORM list_by_tenant(ARRAY[new_id]);
        PERFORM note_lane('ready', follow_up.queue, ended.tenant, follow_up.kind, follow_up.priority);
    END IF;

    INSERT INTO post (job, name, reporter, state, cancel_cause, cancelled_by, text)
    VALUES (new_id, 'failure', job_id, ended.state, ended.cancel_cause, ended.cancelled_by, ended.history);
    INSERT INTO post (job, name, text)
    SELECT new_id, 'journal', string_agg(entry, chr(10) ORDER BY number)
    FROM journal WHERE job = job_id AND number <= ended.entries HAVING count(*) > 0;
    PERFORM move_post(new_id, ARRAY(SELECT ctid FROM post WHERE job = new_id), 0);
    RETURN ARRAY[wake_up(new_id)];
END $$;
