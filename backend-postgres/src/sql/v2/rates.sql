-- The claims that count against a rate, be it a queue's or a tenant's.

-- Stands for a whole queue where a tenant is named. No name has a control character.
CREATE FUNCTION {schema}.whole_queue() RETURNS text LANGUAGE sql IMMUTABLE RETURN chr(1);

-- How many milliseconds longer a claim counts against a tenant's rate, if it may be claimed ahead.
CREATE FUNCTION {schema}.ahead_wait() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN 100;

-- How many claims count against a rate, and when the first of them ceases to.
CREATE FUNCTION {schema}.rate_use(
    queue_name text, tenant_name text, present bigint, OUT used numeric, OUT lapses_at bigint
) LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT claims - total + (
        SELECT total FROM recent_claims WHERE queue = queue_name AND tenant = tenant_name
        ORDER BY expires_at DESC LIMIT 1
    ), expires_at INTO used, lapses_at
    FROM recent_claims WHERE queue = queue_name AND tenant = tenant_name AND expires_at > present
    ORDER BY expires_at LIMIT 1;
    used := greatest(used, 0);
END $$;

-- After the clock has been set back, makes claims count as made now. The caller has their queue's lock.
CREATE FUNCTION {schema}.redate_claims(queue_name text, tenant_name text, latest bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH moved AS (
        DELETE FROM recent_claims
        WHERE queue = queue_name AND tenant = tenant_name AND expires_at > latest
        RETURNING claims, total
    )
    INSERT INTO recent_claims (queue, tenant, expires_at, claims, total)
    SELECT queue_name, tenant_name, latest, sum(claims), max(total) FROM moved HAVING count(*) > 0
    ON CONFLICT (queue, tenant, expires_at)
    DO UPDATE SET claims = recent_claims.claims + excluded.claims, total = excluded.total;
END $$;

-- Forgets the claims that count until this time at most, but waits for none.
CREATE FUNCTION {schema}.forget_claims(queue_name text, tenant_name text, latest bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM recent_claims WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM recent_claims
        WHERE queue = queue_name AND tenant = tenant_name AND expires_at <= latest
        FOR UPDATE SKIP LOCKED
    ));
END $$;

-- Counts claims for this many milliseconds. They never lapse before earlier ones, or the totals
-- would be out of order.
CREATE FUNCTION {schema}.count_claims(
    queue_name text, tenant_name text, jobs bigint, present bigint, span bigint
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    last record;
BEGIN
    SELECT expires_at, total INTO last FROM recent_claims
    WHERE queue = queue_name AND tenant = tenant_name ORDER BY expires_at DESC LIMIT 1;
    IF last.expires_at > present + span + ahead_wait() THEN
        last.expires_at := present + span;
        PERFORM redate_claims(queue_name, tenant_name, last.expires_at);
    END IF;
    IF last.expires_at IS NOT NULL THEN
        PERFORM forget_claims(queue_name, tenant_name, present);
    END IF;
    INSERT INTO recent_claims (queue, tenant, expires_at, claims, total) VALUES (
        queue_name, tenant_name, greatest(last.expires_at, present + span), jobs,
        coalesce(last.total, 0) + jobs
    ) ON CONFLICT (queue, tenant, expires_at)
    DO UPDATE SET claims = recent_claims.claims + jobs, total = excluded.total;
END $$;
