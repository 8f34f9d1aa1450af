-- Keeps a locked parent from the sight of later prunes until one of its dependants is final.
CREATE FUNCTION {schema}.park(job_id uuid) RETURNS boolean LANGUAGE plpgsql {settings} AS $$
DECLARE
    pin tid := (SELECT ctid FROM pins WHERE parent = job_id LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED);
BEGIN
    IF pin IS NULL THEN
        RETURN false;
    END IF;
    UPDATE pins SET parked = true WHERE ctid = pin;
    UPDATE jobs SET expires_at = NULL WHERE id = job_id;
    RETURN true;
END $$;

-- Deletes the record of a unique key if it names this job. Fails if a transaction has locked it.
CREATE FUNCTION {schema}.forget_holder(name text, job_id uuid) RETURNS boolean
LANGUAGE plpgsql {settings} AS $$
BEGIN
    DELETE FROM unique_keys WHERE ctid = (
        SELECT ctid FROM unique_keys WHERE key = name AND holder = job_id FOR UPDATE SKIP LOCKED
    );
    RETURN NOT EXISTS (SELECT FROM unique_keys WHERE key = name AND holder = job_id);
END $$;

CREATE FUNCTION {schema}.prune(most bigint, OUT pruned bigint, OUT woken text[])
LANGUAGE plpgsql {settings} AS $$
DECLARE
    present bigint := now_ms();
    places tid[];
    kept tid[] := '{}';
    job record;
BEGIN
    pruned := 0;
    woken := '{}';
    -- Stored releases may give parents back to be pruned.
    IF (SELECT id FROM releases ORDER BY id LIMIT 1) IS NOT NULL THEN
        woken := (resume_releases(woken)).woken;
    END IF;

    places := ARRAY(
        SELECT ctid FROM jobs WHERE expires_at <= present
        ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED
    );
    -- A later statement, so that it sees the pins of all who held these jobs before.
    FOR job IN
        SELECT * FROM (
            SELECT ctid AS place, id, unique_key,
                (SELECT true FROM pins WHERE parent = id LIMIT 1) AS pinned
            FROM jobs WHERE ctid = ANY (places) OFFSET 0
        ) AS expired WHERE pinned OR unique_key IS NOT NULL
    LOOP
        IF job.pinned THEN
            kept := kept || job.place;
            pruned := pruned + park(job.id)::integer;
        ELSIF NOT forget_holder(job.unique_key, job.id) THEN
            kept := kept || job.place;
        END IF;
    END LOOP;
    IF kept <> '{}' THEN
        places := ARRAY(SELECT unnest(places) EXCEPT SELECT unnest(kept));
    END IF;
    DELETE FROM jobs WHERE ctid = ANY (places);
    pruned := pruned + cardinality(places);

    places := ARRAY(
        SELECT ctid FROM unique_keys WHERE expires_at <= present
        ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED
    );
    DELETE FROM unique_keys WHERE ctid = ANY (places);
    pruned := greatest(pruned, cardinality(places));
END $$;
