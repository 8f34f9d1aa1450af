-- The enqueue that an application runs with its own driver.

-- Checks the JSON of a statement as a whole, and masks it.
CREATE FUNCTION {schema}.statement_json(json_text text) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    fault text;
BEGIN
    IF json_text IS NULL THEN
        fault := 'is NULL; pass a job, or an array of jobs';
    ELSIF octet_length(json_text) > 128 << 20 THEN
        fault := 'has over 128 MiB; split the jobs over several statements';
    ELSE
        -- This block writes nothing, so its subtransaction gets no id and burdens no other session.
        BEGIN
            -- Some editors begin a file with a byte order mark. Not every encoding lets us write one here.
            IF ascii(json_text) = 65279 THEN
                json_text := ltrim(json_text, left(json_text, 1));
            END IF;
            IF json_typeof(json_text::json) <> 'array' THEN
                RETURN masked(json_text)::json;
            ELSIF json_array_length(json_text::json) <= 100000 THEN
                RETURN masked(json_text)::json;
            END IF;
            fault := 'has over 100000 jobs; split them over several statements';
        EXCEPTION WHEN data_exception THEN
            GET STACKED DIAGNOSTICS fault = PG_EXCEPTION_DETAIL;
            fault := 'is not valid: ' || excerpt(masked(fault));
        WHEN statement_too_complex THEN
            fault := 'is too deep; nest arrays and objects in "args" at most 127 deep';
        END;
    END IF;
    RAISE 'winddown: the JSON %', fault USING ERRCODE = 'invalid_parameter_value';
END $$;

-- Checks how jobs name each other, and keeps their stored parents from being deleted. first is the
-- index of the first, or null if there is no array.
CREATE FUNCTION {schema}.check_ids(new_jobs {schema}.given_job[], first bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    wrong record;
BEGIN
    IF (SELECT sum(cardinality(parents)) FROM unnest(new_jobs)) > 100000 THEN
        RAISE 'winddown: "after" has over 100000 ids in all; split the jobs over several statements'
        USING ERRCODE = 'invalid_parameter_value';
    END IF;
    -- A window finds the job that has each id. A join would be a nested loop.
    WITH given AS (
        SELECT id, parents, unique_key IS NOT NULL AS is_unique, ordinality - 1 AS rank
        FROM unnest(new_jobs) WITH ORDINALITY
    ), mentions AS (
        SELECT 'id' AS path, id AS named, id AS job, rank, is_unique FROM given
        UNION ALL SELECT 'after', unnest(parents), id, rank, false FROM given
    ), matched AS (
        SELECT path, named, job, rank, min(rank) FILTER (WHERE path = 'id') OVER same_id AS its_rank,
            bool_or(is_unique) OVER same_id AS is_unique
        FROM mentions WINDOW same_id AS (PARTITION BY named)
    ), judged AS MATERIALIZED (
        SELECT rank, path, named, CASE
            WHEN path = 'id' THEN CASE WHEN its_rank < rank THEN 'an earlier job has too' END
            WHEN its_rank < rank AND NOT is_unique AND (SELECT true FROM removed WHERE id = named) IS NULL
                THEN NULL
            -- A job that is left out needs no parents.
            WHEN (SELECT true FROM jobs WHERE id = job) OR (SELECT true FROM removed WHERE id = job)
                THEN NULL
            WHEN (SELECT true FROM jobs WHERE id = named FOR KEY SHARE) THEN NULL
            WHEN its_rank >= rank THEN 'does not come before it; put parents first, with no cycle'
            WHEN is_unique THEN 'is unique and so may be left out; enqueue that one first, and use its id'
            ELSE 'is not stored; it may have been pruned or deleted'
        END AS fault FROM matched
    )
    SELECT * INTO wrong FROM judged WHERE fault IS NOT NULL ORDER BY rank LIMIT 1;
    IF FOUND THEN
        PERFORM refuse_field(
            first + wrong.rank, wrong.path, format('has %s, which %s', wrong.named, wrong.fault)
        );
    END IF;
END $$;

-- Stores the jobs of this JSON in the caller's transaction, and gives a row for each. With wake, the
-- commit wakes the workers of their queues.
CREATE FUNCTION {schema}.enqueue(json_text text, wake boolean DEFAULT true)
RETURNS TABLE (id uuid, duplicate boolean, replaced uuid) LANGUAGE plpgsql {settings} AS $$
DECLARE
    whole json := statement_json(json_text);
    first bigint := CASE json_typeof(whole) WHEN 'array' THEN 0 END;
    new_jobs given_job[];
    plain boolean;
    has_parents boolean;
    queues text[];
    collided uuid[];
    holders uuid[];
    met integer := 1;
    job given_job;
BEGIN
    IF first IS NULL THEN
        new_jobs := ARRAY[job_from_json(NULL, whole)];
    ELSE
        new_jobs := ARRAY(
            SELECT job_from_json(ordinality - 1, value) FROM json_array_elements(whole) WITH ORDINALITY
        );
    END IF;
    SELECT bool_and(num_nonnulls(unique_key, key, parents, follow_up_kind) = 0), bool_or(parents IS NOT NULL),
        array_agg(DISTINCT queue COLLATE "C")
    INTO plain, has_parents, queues FROM unnest(new_jobs);
    IF has_parents OR cardinality(new_jobs) > 1 THEN
        PERFORM check_ids(new_jobs, first);
    END IF;

    IF plain THEN
        PERFORM enqueue_plain(
            array_agg(given.id), array_agg(queue), array_agg(kind), array_agg(args), array_agg(options),
            array_agg(priority), array_agg(due_time), array_agg(delay), array_agg(never_ahead),
            array_agg(tenant), array_agg(start_time), array_agg(start_span), max(octet_length(args)), true
        ) FROM unnest(new_jobs) AS given;
    ELSIF NOT plain THEN
        SELECT admitted.collided, admitted.holders INTO collided, holders
        FROM admit(new_jobs, NULL, false) AS admitted;
    END IF;
    IF wake AND queues IS NOT NULL THEN
        PERFORM hint_later(queues);
    END IF;

    FOREACH job IN ARRAY new_jobs LOOP
        id := job.id;
        duplicate := false;
        replaced := NULL;
        IF collided[met] = job.id THEN
            IF job.keep_replaced IS NULL THEN
                id := holders[met];
                duplicate := true;
            ELSE
                replaced := holders[met];
            END IF;
            met := met + 1;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
