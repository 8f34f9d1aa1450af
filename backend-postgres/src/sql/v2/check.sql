-- The walk of a check. Each step applies the rules of rules.sql to some rows of one table. It goes
-- down the primary key, so that new jobs cannot keep it from its end.

-- A condition that compares a row's key with these values.
CREATE FUNCTION {schema}.key_is(key text[], operator text, texts text[]) RETURNS text
LANGUAGE sql STABLE
RETURN format(
    '(%s) %s (%s)', array_to_string(key, ', '), operator,
    array_to_string(ARRAY(SELECT quote_literal(unnest(texts))), ', ')
);

-- An expression for a row's key, as texts.
CREATE FUNCTION {schema}.key_texts(key text[]) RETURNS text LANGUAGE sql STABLE
RETURN format('ARRAY[%s::text]', array_to_string(key, '::text, '));

-- The key of the last row of a step that takes the rows which meet a condition.
CREATE FUNCTION {schema}.last_of_step(subject text, key text[], parts text, below text)
RETURNS text[] LANGUAGE plpgsql {settings} AS $$
DECLARE
    downwards text := array_to_string(key, ' DESC, ') || ' DESC';
    last text[];
BEGIN
    EXECUTE format(
        'SELECT texts FROM (
            SELECT %1$s AS texts, row_number() OVER so_far AS number,
                sum(%2$s) OVER so_far - %2$s AS earlier
            FROM %3$I WHERE %4$s WINDOW so_far AS (ORDER BY %5$s ROWS UNBOUNDED PRECEDING)
            ORDER BY %5$s LIMIT 1000
        ) AS page WHERE earlier < most_parts() ORDER BY number DESC LIMIT 1',
        key_texts(key), parts, subject, below, downwards
    ) INTO last;
    RETURN last;
END $$;

-- Mends one row, if it is still broken once it is locked. Returns null if it is sound afterwards,
-- and otherwise why it is not.
CREATE FUNCTION {schema}.mend_row(
    subject text, this_row text, broken text, mend text, history text, keep bigint
) RETURNS text LANGUAGE plpgsql {settings} SET lock_timeout = '50ms' AS $$
DECLARE
    find text := format('SELECT ctid FROM %I AS it WHERE %s AND coalesce(%s, false)',
        subject, this_row, broken);
    tid tid;
    context text;
BEGIN
    EXECUTE format('SELECT FROM %I WHERE %s FOR NO KEY UPDATE NOWAIT', subject, this_row);
    EXECUTE find INTO tid;
    IF tid IS NOT NULL THEN
        EXECUTE mend USING tid, history, keep;
        EXECUTE find INTO tid;
    END IF;
    RETURN CASE WHEN tid IS NOT NULL THEN 'a worker or a trigger keeps it as it is' END;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN 'an open transaction is in the way of the mend';
WHEN OTHERS OR assert_failure THEN
    GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
    IF NOT is_rejection(SQLSTATE, context) THEN
        RAISE;
    END IF;
    RETURN 'the mend was rejected: ' || SQLERRM;
END $$;

-- start has a table's name, and then the key below which to go on. It mends if it is given a
-- history. There is a row for each damage, and then a last row that has only next and woken.
CREATE FUNCTION {schema}.check_step(start text[], history text, keep bigint)
RETURNS TABLE (job uuid, problem text, mended boolean, next text, woken text[])
LANGUAGE plpgsql {settings} AS $$
DECLARE
    walked record;
    below text := 'true';
    last text[];
    rule record;
    key text[];
    obstacle text;
    mending boolean := false;
BEGIN
    SELECT * INTO STRICT walked FROM checked_tables() WHERE name = coalesce(start[1], 'jobs');
    IF cardinality(start) > 1 THEN
        below := key_is(walked.key, '<', start[2:]);
    END IF;
    last := last_of_step(walked.name, walked.key, walked.parts, below);

    FOR rule IN SELECT * FROM rules() WHERE subject = walked.name AND last IS NOT NULL LOOP
        FOR job, key IN EXECUTE format(
            'SELECT %s::uuid, %s FROM %I AS it WHERE %s AND %s AND coalesce(%s, false)',
            walked.job, key_texts(walked.key), walked.name, below, key_is(walked.key, '>=', last),
            rule.broken
        ) LOOP
            obstacle := NULL;
            IF history IS NOT NULL THEN
                -- Only once there is damage, so that checking a sound store holds up no one.
                IF NOT mending AND NOT await_unblock_lock() THEN
                    RAISE 'workers are busy unblocking jobs' USING ERRCODE = 'lock_not_available';
                END IF;
                mending := true;
                -- A deferred constraint would otherwise reject the whole step, at its commit.
                SET CONSTRAINTS ALL IMMEDIATE;
                obstacle := mend_row(
                    walked.name, key_is(walked.key, '=', key), rule.broken, rule.mend, history, keep
                );
            END IF;
            mended := mending AND obstacle IS NULL;
            problem := regexp_replace(
                concat_ws('; ', format(rule.problem, VARIADIC key), obstacle), '[[:cntrl:]]', ' ', 'g'
            );
            RETURN NEXT;
        END LOOP;
    END LOOP;

    woken := '{}';
    IF mending THEN
        woken := (resume_unblocks(woken)).woken;
    END IF;
    next := CASE WHEN last IS NOT NULL THEN walked.name || last
        ELSE (SELECT ARRAY[name] FROM checked_tables() WHERE number = walked.number + 1) END;
    RETURN NEXT;
END $$;
