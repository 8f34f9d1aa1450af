-- Reads JSON as serde_json does.
--
-- The server's JSON functions fail on \u0000, and on half of a surrogate pair, anywhere in their input.
-- They also lose how a name was written. So they are given only masked text, which has no backslash.
-- There, a string is whatever lies between two quotes.

CREATE FUNCTION {schema}.masked(plain text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN replace(replace(replace(replace(plain, '~', '~0'), E'\\\\', '~1'), E'\\"', '~2'), E'\\', '~3');

CREATE FUNCTION {schema}.unmasked(masked text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN replace(replace(replace(replace(masked, '~3', E'\\'), '~2', E'\\"'), '~1', E'\\\\'), '~0', '~');

-- Decodes what lies between a string's quotes. A text cannot hold a NUL, so it is split at those.
CREATE FUNCTION {schema}.string_parts(content text) RETURNS TABLE (part text, number bigint)
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT ('"' || {schema}.unmasked(part) || '"')::json #>> '{}', number
    FROM string_to_table(content, '~3u0000') WITH ORDINALITY AS parts (part, number);
END;

-- The same as UTF-8, with its NULs.
CREATE FUNCTION {schema}.string_bytes(content text) RETURNS bytea LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF strpos(content, '~') = 0 THEN
        RETURN convert_to(content, 'UTF8');
    END IF;
    RETURN (
        SELECT string_agg(convert_to(part, 'UTF8'), decode('00', 'hex') ORDER BY number)
        FROM string_parts(content)
    );
END $$;

CREATE FUNCTION {schema}.has_half_pair(masked text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN strpos(masked, '~3u') > 0
    AND regexp_replace(masked, '~3ud[89ab]..~3ud[c-f]', '', 'gi') ~* '~3ud[89a-f]';

-- Whether it is nested 128 deep, or more.
CREATE FUNCTION {schema}.is_too_deep(masked text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    brackets text;
BEGIN
    IF octet_length(masked) - octet_length(replace(replace(masked, '[', ''), '{', '')) < 128 THEN
        RETURN false;
    END IF;
    brackets := translate(regexp_replace(masked, '("[^"]*"|[^][{}"])+', '', 'g'), '{}', '[]');
    FOR depth IN 1..127 LOOP
        brackets := replace(brackets, '[]', '');
    END LOOP;
    RETURN brackets <> '';
END $$;

-- Whether it has a number that rounds to an infinite 64-bit float. A cast would also fail on a tiny one.
CREATE FUNCTION {schema}.has_huge_number(masked text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    -- It would need a long exponent, or very many digits.
    IF masked !~ '[0-9][eE][+]?[0-9]{3,}([],}[:space:]]|$)|[0-9]{24}' THEN
        RETURN false;
    END IF;
    -- The number is 0.digits times 10 to the power of magnitude.
    RETURN EXISTS (
        SELECT FROM regexp_matches(
            regexp_replace(masked, '"[^"]*"', '', 'g'), '([0-9]+)[.]?([0-9]*)[eE]?([-+]?)0*([0-9]*)', 'g'
        ) AS part, ltrim(part[1] || part[2], '0') AS digits, LATERAL (
            SELECT length(digits) - length(part[2]) + (part[3] || '0' || left(part[4], 12))::bigint
        ) AS scaled (magnitude)
        WHERE digits <> '' AND (magnitude, rpad(digits, 309, '0') COLLATE "C")
            >= (309, trunc(2::numeric ^ 1024 - 2::numeric ^ 970)::text)
    );
END $$;

-- What core/src/job/unique.rs hashes for these arguments. Of two fields with one name, the last counts.
CREATE FUNCTION {schema}.digest_input(masked json) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    CASE json_typeof(masked)
    WHEN 'object' THEN
        RETURN '{' || array_to_string(ARRAY(
            SELECT '"' || CASE WHEN strpos(key, '~') = 0 THEN key ELSE (
                SELECT string_agg(substr(left(to_json(part)::text, -1), 2), E'\\u0000' ORDER BY number)
                FROM string_parts(key)
            ) END || '"' || digest_input(value)
            FROM (
                SELECT DISTINCT ON (bytes) string_bytes(key) AS bytes, key, value
                FROM json_each(masked) WITH ORDINALITY ORDER BY bytes, ordinality DESC
            ) AS fields ORDER BY bytes
        ), '') || ';';
    WHEN 'array' THEN
        RETURN '[' || array_to_string(ARRAY(
            SELECT digest_input(value) FROM json_array_elements(masked)
        ), '') || ';';
    ELSE
        RETURN unmasked(masked::text) || ';';
    END CASE;
END $$;

-- The stored form of a unique key. source is 'key' or 'args'.
CREATE FUNCTION {schema}.unique_digest(kind text, tenant text, source text, input bytea)
RETURNS text LANGUAGE sql STABLE
RETURN left(encode(sha256(
    convert_to(kind, 'UTF8')
        || coalesce(decode('00', 'hex') || 'tenant' || decode('00', 'hex') || convert_to(tenant, 'UTF8'), '')
        || decode('00', 'hex') || convert_to(source, 'UTF8') || decode('00', 'hex') || input
), 'hex'), 32);
