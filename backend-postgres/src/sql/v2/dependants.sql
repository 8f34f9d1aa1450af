-- Tells the dependants of these completed parents, all at once. It changes nothing, and is not done, if
-- any needs more than that: a child, or a dependant that is locked, has a key, or has waited through a retry.
CREATE FUNCTION {schema}.tell_together(
    run {schema}.unblock[], INOUT budget integer, INOUT woken text[], OUT done boolean
) LANGUAGE plpgsql AS $$
DECLARE
    ties record;
    tids tid[];
    counts bigint[];
BEGIN
    SELECT array_agg(parent) AS parents, array_agg(dependant) AS dependants, array_agg(retries) AS retries,
        count(*) AS size, bool_and(is_simple IS TRUE) AS are_simple
    INTO ties FROM (
        SELECT ended.parent, dependant, ended.retries, wait.retries = ended.retries AND (
            SELECT key IS NULL AND parents_left > 0 FROM jobs WHERE id = dependant FOR NO KEY UPDATE SKIP LOCKED
        ) AS is_simple
        FROM unnest(run) AS ended, LATERAL (
            SELECT dependant, retries FROM waits WHERE parent = ended.parent AND retries <= ended.retries OFFSET 0
        ) AS wait LIMIT budget + 1
    ) AS tie;
    done := ties.size <= budget AND ties.are_simple IS NOT FALSE AND NOT EXISTS (
        SELECT FROM unnest(run) AS ended
        WHERE (SELECT true FROM children WHERE caller = ended.parent AND keep IS NOT NULL LIMIT 1)
    );
    IF NOT done OR ties.size = 0 THEN
        RETURN;
    END IF;
    budget := budget - ties.size;
    -- A dependant may have been cancelled, and even retried, before it was locked.
    WITH gone AS (
        DELETE FROM waits WHERE ctid = ANY (ARRAY(
            SELECT (
                SELECT ctid FROM waits
                WHERE parent = tie.parent AND dependant = tie.dependant AND retries <= tie.retries
            ) FROM unnest(ties.parents, ties.dependants, ties.retries) AS tie (parent, dependant, retries)
        )) RETURNING dependant
    )
    SELECT array_agg((SELECT ctid FROM jobs WHERE id = dependant)), array_agg(number) INTO tids, counts
    FROM (SELECT dependant, count(*) AS number FROM gone GROUP BY dependant) AS told;
    WITH told AS (
        UPDATE jobs SET parents_left = CASE WHEN parents_left > given.number THEN parents_left - given.number END,
            state = CASE WHEN parents_left > given.number THEN state
                ELSE state_unblocked(state, due_at, created_at) END
        FROM unnest(tids, counts) AS given (tid, number) WHERE jobs.ctid = given.tid
        RETURNING parents_left, queue::text, tenant::text, kind::text, priority::smallint
    )
    SELECT note_unblocked(woken, array_agg(queue), array_agg(tenant), array_agg(kind), array_agg(priority))
    INTO woken FROM told WHERE parents_left IS NULL;
END $$;

-- Tells a parent's dependants of its end. It had failed for those that waited through a retry.
-- With only_job, it tells no other.
CREATE FUNCTION {schema}.tell_dependants(
    ended {schema}.unblock, only_job uuid, INOUT budget integer, INOUT woken text[],
    OUT made {schema}.unblock[], OUT done boolean
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    wait record;
    job record;
    joined record;
    further unblock[];
    one unblock;
    -- The keys of dependants that were locked. Later ones must not get ahead of them in line.
    held_back text[] := '{}';
BEGIN
    made := '{}';
    done := true;
    FOR wait IN
        SELECT dependant, retries = ended.retries AND ended.state = 'completed' AS completed
        FROM waits WHERE parent = ended.parent AND retries <= ended.retries ORDER BY dependant
    LOOP
        CONTINUE WHEN wait.dependant < only_job;
        EXIT WHEN wait.dependant > only_job;
        IF budget <= 0 THEN
            done := false;
            RETURN;
        END IF;
        SELECT state, parents_left, keep_after_parent, key INTO job FROM jobs
        WHERE id = wait.dependant FOR NO KEY UPDATE SKIP LOCKED;
        -- One that was removed outside winddown is not waited for.
        IF NOT FOUND AND (SELECT true FROM jobs WHERE id = wait.dependant) THEN
            done := false;
            held_back := held_back
                || ARRAY(SELECT key::text FROM jobs WHERE id = wait.dependant AND key IS NOT NULL);
            CONTINUE;
        END IF;
        CONTINUE WHEN job.key = ANY (held_back);
        -- The dependant may have been cancelled, and even retried, before it was locked.
        DELETE FROM waits
        WHERE parent = ended.parent AND dependant = wait.dependant AND retries <= ended.retries;
        CONTINUE WHEN NOT FOUND;

        budget := budget - 1;
        IF NOT wait.completed AND job.keep_after_parent IS NOT NULL AND job.state = 'waiting' THEN
            budget := budget + 1 - steps_to_cancel(wait.dependant);
            further := cancel(wait.dependant, 'parent', ended.parent, job.keep_after_parent);
        ELSIF job.parents_left = 1 THEN
            joined := join_line(wait.dependant, false);
            further := joined.made;
            woken := with_queues(woken, joined.woken);
        ELSE
            UPDATE jobs SET parents_left = parents_left - 1
            WHERE id = wait.dependant AND parents_left > 1;
            CONTINUE;
        END IF;
        FOREACH one IN ARRAY further LOOP
            made := made || one;
        END LOOP;
    END LOOP;
END $$;

-- Makes sure that a parent's end will look for dependants, or that it can be pruned if it has
-- ended. Makes an unblock for its latest end, in case that missed a dependant.
CREATE FUNCTION {schema}.look_at_parent(job_id uuid, OUT made {schema}.unblock[], OUT done boolean)
LANGUAGE plpgsql {settings} AS $$
DECLARE
    job record;
BEGIN
    made := '{}';
    SELECT state, awaited, finished_at, expires_at, coalesce(retries, 0) AS retries INTO job
    FROM jobs WHERE id = job_id FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        done := NOT EXISTS (SELECT FROM jobs WHERE id = job_id);
        -- Its removal had to wait for a new dependant, and made an unblock for it. A child holds no such lock.
        IF done AND EXISTS (SELECT FROM children WHERE caller = job_id AND keep IS NOT NULL) THEN
            made := made || (NULL, NULL, job_id, 2147483647, 'cancelled')::unblock;
        END IF;
        RETURN;
    END IF;
    done := true;
    IF job.finished_at IS NOT NULL THEN
        IF job.expires_at IS NULL THEN
            UPDATE jobs SET expires_at = finished_at WHERE id = job_id;
        END IF;
        made := made || (NULL, NULL, job_id, job.retries, job.state)::unblock;
        RETURN;
    END IF;
    IF job.awaited IS NULL THEN
        UPDATE jobs SET awaited = true WHERE id = job_id;
    END IF;
    IF job.retries > 0 THEN
        made := made || (NULL, NULL, job_id, job.retries - 1, 'failed')::unblock;
    END IF;
END $$;
