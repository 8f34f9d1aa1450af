-- How jobs are cancelled once their time to start by has come.

-- Cancels those of these jobs that are still late, and that no one has locked. It stops with the job
-- that brings their parts to most_parts().
CREATE FUNCTION {schema}.end_late(
    ids uuid[], keep bigint, most bigint, OUT ended bigint, OUT made {schema}.unblock[]
) LANGUAGE plpgsql {settings} AS $$
DECLARE
    parts bigint := 0;
    job_id uuid;
    job record;
    one unblock;
BEGIN
    ended := 0;
    made := '{}';
    FOREACH job_id IN ARRAY ids LOOP
        EXIT WHEN ended >= most OR parts >= most_parts();
        SELECT must_move(args) AS moves,
            count_parts(state, CASE WHEN has_follow_up THEN entries END, NULL, parents) AS parts
        INTO job FROM jobs WHERE id = job_id AND is_pending(state) FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        IF job.moves THEN
            PERFORM move_args(ARRAY[job_id]);
        END IF;
        FOREACH one IN ARRAY cancel(job_id, 'too_late', NULL, keep) LOOP
            made := made || one;
        END LOOP;
        IF is_pending((SELECT state FROM jobs WHERE id = job_id)) THEN
            RAISE 'a trigger keeps it as it is';
        END IF;
        ended := ended + 1;
        parts := parts + job.parts;
    END LOOP;
END $$;

-- As end_late, but leaves the jobs whose end is rejected. It halves the list until it has found them.
CREATE FUNCTION {schema}.sift_late(
    ids uuid[], keep bigint, most bigint, OUT ended bigint, OUT made {schema}.unblock[]
) LANGUAGE plpgsql AS $$
DECLARE
    half integer := cardinality(ids) / 2;
    first record;
    context text;
BEGIN
    SELECT * INTO ended, made FROM end_late(ids, keep, most);
EXCEPTION WHEN OTHERS OR assert_failure THEN
    GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
    IF NOT is_rejection(SQLSTATE, context) THEN
        RAISE;
    ELSIF half = 0 THEN
        RAISE LOG 'winddown could not cancel the late job %: %', ids[1], SQLERRM;
        ended := 0;
        made := '{}';
    ELSE
        first := sift_late(ids[:half], keep, most);
        SELECT first.ended + rest.ended, first.made || rest.made INTO ended, made
        FROM sift_late(ids[half + 1:], keep, most - first.ended) AS rest;
    END IF;
END $$;

CREATE FUNCTION {schema}.cancel_late(keep bigint, most bigint, OUT ended bigint, OUT woken text[])
LANGUAGE plpgsql {settings} AS $$
DECLARE
    -- How many jobs that are locked or rejected it can get past.
    spare CONSTANT integer := 5000;
    present bigint := now_ms();
    ids uuid[] := ARRAY(
        SELECT id FROM jobs WHERE state IN ('waiting', 'scheduled', 'ready') AND start_by <= present
        ORDER BY start_by, id LIMIT most + spare
    );
    made unblock[];
BEGIN
    ended := 0;
    woken := '{}';
    IF ids <> '{}' THEN
        -- A deferred constraint would otherwise reject the whole call, at its commit.
        SET CONSTRAINTS ALL IMMEDIATE;
        SELECT * INTO ended, made FROM sift_late(ids, keep, most);
        woken := (sift_unblocks(made, full_budget(), woken)).woken;
    END IF;
END $$;
