-- What every end of a job goes through, once the job is locked and final. Returns the unblocks of them all.
CREATE FUNCTION {schema}.after_ends(ids uuid[], were_in_progress boolean)
RETURNS {schema}.unblock[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    job record;
    made unblock[] := '{}';
    one unblock;
    its_parent uuid;
    is_overdue boolean;
    pinning uuid[] := '{}';
    pinned uuid[] := '{}';
BEGIN
    FOR job IN SELECT stored.* FROM unnest(ids) AS job_id, LATERAL (
        SELECT id, key, state, coalesce(retries, 0) AS retries, parents, parents_left, caller, has_follow_up,
            CASE WHEN awaited THEN true ELSE coalesce(
                (SELECT true FROM waits WHERE parent = job_id LIMIT 1),
                (SELECT true FROM children WHERE caller = job_id AND keep IS NOT NULL LIMIT 1)
            ) END AS is_awaited
        FROM jobs WHERE id = job_id LIMIT 1
    ) AS stored LOOP
        IF job.key IS NOT NULL THEN
            made := made || (job.key, were_in_progress, NULL, NULL, NULL)::unblock;
        END IF;
        IF job.is_awaited THEN
            made := made || (NULL, NULL, job.id, job.retries, job.state)::unblock;
        END IF;
        IF job.has_follow_up AND job.state <> 'completed' THEN
            FOREACH one IN ARRAY make_follow_up(job.id) LOOP
                made := made || one;
            END LOOP;
        END IF;
        IF job.caller IS NOT NULL THEN
            FOREACH one IN ARRAY report(job.id) LOOP
                made := made || one;
            END LOOP;
        END IF;
        CONTINUE WHEN job.parents IS NULL;
        IF job.parents_left > 0 THEN
            DELETE FROM waits WHERE parent = ANY (job.parents) AND dependant = job.id;
        END IF;
        IF job.state = 'completed' THEN
            FOREACH its_parent IN ARRAY job.parents LOOP
                pinning := pinning || job.id;
                pinned := pinned || its_parent;
            END LOOP;
        ELSE
            FOR its_parent, is_overdue IN
                UPDATE pins SET ended = true WHERE parent = ANY (job.parents) AND dependant = job.id
                RETURNING parent, overdue
            LOOP
                CONTINUE WHEN NOT is_overdue;
                made := made || (NULL, NULL, its_parent, NULL, NULL)::unblock;
            END LOOP;
        END IF;
    END LOOP;
    IF pinning <> '{}' THEN
        made := made || unpin(pinning, pinned);
    END IF;
    RETURN made;
END $$;

-- Deletes the pin of each locked dependant on the parent at the same place. Returns the unblocks that let
-- the parents be pruned.
CREATE FUNCTION {schema}.unpin(dependants uuid[], parents uuid[]) RETURNS {schema}.unblock[]
LANGUAGE plpgsql {settings} AS $$
DECLARE
    tids tid[] := ARRAY(
        SELECT (SELECT ctid FROM pins WHERE parent = pin.parent AND dependant = pin.dependant FOR UPDATE)
        FROM unnest(parents, dependants) AS pin (parent, dependant)
    );
    made unblock[];
BEGIN
    WITH gone AS (DELETE FROM pins WHERE ctid = ANY (tids) RETURNING parent, overdue)
    SELECT looks(ARRAY(SELECT parent FROM gone WHERE overdue)) INTO made;
    RETURN made;
END $$;

-- The unblocks that look at these parents.
CREATE FUNCTION {schema}.looks(parents uuid[]) RETURNS {schema}.unblock[] LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT (NULL, NULL, id, NULL, NULL)::{schema}.unblock FROM unnest(parents) AS id);

-- Ends a locked job outside a settlement. Returns its unblocks.
CREATE FUNCTION {schema}.end_job(job_id uuid, new_state text, cause text, other uuid, keep bigint)
RETURNS {schema}.unblock[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    present bigint := now_ms();
    job record;
BEGIN
    SELECT is_in_progress(state, place, parents_left, finished_at) AS in_progress,
        state, queue, tenant, kind, priority
    INTO job FROM jobs WHERE id = job_id;
    IF job.tenant <> '' AND job.state = 'scheduled' THEN
        PERFORM list_by_tenant(ARRAY[job_id]);
    ELSIF job.tenant <> '' AND job.state <> 'waiting' THEN
        PERFORM note_lane('gone', job.queue, job.tenant, job.kind, job.priority);
    END IF;
    UPDATE jobs SET state = new_state, cancel_cause = cause, cancelled_by = other, place = NULL,
        finished_at = present, expires_at = present + keep,
        claimed_at = NULL, worker = NULL, exchange = NULL, cancelling = NULL, keep_after_cancel = NULL
    WHERE id = job_id;
    RETURN after_ends(ARRAY[job_id], job.in_progress);
END $$;

-- Cancels a locked job that is pending. Returns its unblocks.
CREATE FUNCTION {schema}.cancel(job_id uuid, cause text, other uuid, keep bigint)
RETURNS {schema}.unblock[] LANGUAGE sql
RETURN {schema}.end_job(job_id, 'cancelled', cause, other, keep);

-- Cancels a locked job, or has its worker do that. Returns its unblocks, or null if nothing has changed.
CREATE FUNCTION {schema}.request_cancel(job_id uuid, cause text, other uuid, keep bigint)
RETURNS {schema}.unblock[] LANGUAGE plpgsql AS $$
BEGIN
    IF is_pending((SELECT state FROM jobs WHERE id = job_id)) THEN
        RETURN cancel(job_id, cause, other, keep);
    END IF;
    UPDATE jobs SET cancel_cause = coalesce(cancel_cause, cause), cancelling = worker, keep_after_cancel = keep,
        cancelled_by = CASE WHEN cancel_cause IS NULL THEN other ELSE cancelled_by END
    WHERE id = job_id AND coalesce(state = 'running' AND cancelling IS NULL, false);
    RETURN CASE WHEN FOUND THEN '{}'::unblock[] END;
END $$;
