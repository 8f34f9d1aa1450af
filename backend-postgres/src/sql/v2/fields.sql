-- Checks the JSON of one job, as the manual's page on transactions gives it. All JSON here is masked.

-- The rule for each field, by its path. A field that is an option is stored in the job's options, under
-- the same name. needs lists the fields that an object must have. The planner calls this only once.
CREATE FUNCTION {schema}.field_rules() RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN (
    SELECT jsonb_object_agg(path, to_jsonb(rule)) FROM (VALUES
        ('',                    'object',   NULL,  NULL,            false, '{kind, args}'::text[]),
        ('kind',                'name',     1,     128,             false, NULL),
        ('args',                'json',     NULL,  NULL,            false, NULL),
        ('id',                  'id',       NULL,  NULL,            false, NULL),
        ('queue',               'name',     1,     128,             false, NULL),
        ('tenant',              'name',     1,     128,             false, NULL),
        ('priority',            'integer',  -1000, 1000,            false, NULL),
        ('delay_ms',            'integer',  0,     3153600000000,   false, NULL),
        ('start_at_ms',         'integer',  0,     253370764799999, false, NULL),
        ('start_within_ms',     'integer',  1,     3153600000000,   false, NULL),
        ('start_by_ms',         'integer',  0,     253370764799999, false, NULL),
        ('max_attempts',        'integer',  1,     4294967295,      true,  NULL),
        ('max_crashes',         'integer',  1,     4294967295,      true,  NULL),
        ('timeout_ms',          'integer',  1,     3153600000000,   true,  NULL),
        ('progress_timeout_ms', 'integer',  1,     3153600000000,   true,  NULL),
        ('backoff',             'object',   NULL,  NULL,            true,  '{first_ms, longest_ms}'),
        ('backoff.first_ms',    'integer',  0,     3153600000000,   true,  NULL),
        ('backoff.longest_ms',  'integer',  0,     3153600000000,   true,  NULL),
        ('at_most_once',        'boolean',  NULL,  NULL,            true,  NULL),
        ('metadata',            'strings',  NULL,  8192,            true,  NULL),
        ('unique',              'object',   NULL,  NULL,            false, '{}'),
        ('unique.key',          'string',   NULL,  NULL,            false, NULL),
        ('unique.by_args',      'boolean',  NULL,  NULL,            false, NULL),
        ('unique.digest',       'digest',   NULL,  NULL,            false, NULL),
        ('unique.within_ms',    'integer',  1,     3153600000000,   false, NULL),
        ('unique.replace',      'boolean',  NULL,  NULL,            false, NULL),
        ('unique.max_wait_ms',  'integer',  1,     3153600000000,   false, NULL),
        ('key',                 'object',   NULL,  NULL,            false, '{name, limit}'),
        ('key.name',            'name',     1,     128,             false, NULL),
        ('key.limit',           'integer',  1,     1000000,         false, NULL),
        ('after',               'ids',      NULL,  100000,          false, NULL),
        ('run_anyway',          'boolean',  NULL,  NULL,            false, NULL),
        ('on_failure',          'object',   NULL,  NULL,            false, '{kind, args}'),
        ('on_failure.kind',     'name',     1,     128,             false, NULL),
        ('on_failure.args',     'json',     NULL,  NULL,            false, NULL),
        ('on_failure.queue',    'name',     1,     128,             false, NULL),
        ('on_failure.priority', 'integer',  -1000, 1000,            false, NULL),
        ('on_failure.options',  'options',  NULL,  65536,           false, NULL),
        ('keep_cancelled_ms',   'integer',  0,     3153600000000,   false, NULL),
        ('max_payload',         'integer',  1,     67108864,        false, NULL)
    ) AS rule (path, type, least, most, option, needs)
);

-- Fails the caller's statement. index is the job's in its array, from 0, or null if there is no array.
CREATE FUNCTION {schema}.refuse_field(index bigint, path text, fault text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'winddown: %', concat_ws(' ',
        '"' || nullif(path, '') || '"' || CASE WHEN index IS NULL THEN '' ELSE ' of' END,
        coalesce('job ' || index, CASE path WHEN '' THEN 'the job' END), fault
    ) USING ERRCODE = 'invalid_parameter_value';
END $$;

-- The start of a user's text, for a message.
CREATE FUNCTION {schema}.excerpt(masked text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN regexp_replace({schema}.unmasked(left(masked, 60)), '[[:cntrl:]]', ' ', 'g')
    || CASE WHEN left(masked, 61) = left(masked, 60) THEN '' ELSE '...' END;

CREATE FUNCTION {schema}.is_id(string text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN octet_length(string) = 38 AND translate(string, '123456789abcdefABCDEF', '000000000000000000000')
    = '"00000000-0000-0000-0000-000000000000"';

-- Checks a field that is not of the type 'object', and gives it as text. That is null for a field
-- that says nothing, and JSON for an option. A 'string' stays masked, since it may hold a NUL.
CREATE FUNCTION {schema}.field_text(index bigint, path text, rule jsonb, value json) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    raw text := value;
    found_type text := json_typeof(value);
    content text := CASE found_type WHEN 'string' THEN substr(left(raw, -1), 2) END;
    wanted text;
    sound boolean;
BEGIN
    IF has_half_pair(raw) THEN
        PERFORM refuse_field(index, path,
            E'has an escape from \\ud800 to \\udfff that is half of a character; '
            'remove it or add the other half');
    END IF;

    CASE rule ->> 'type'
    WHEN 'name' THEN
        content := CASE WHEN strpos(content, '~') = 0 THEN content
            WHEN strpos(content, '~3u0000') = 0 THEN unmasked(raw)::json #>> '{}' END;
        IF octet_length(content) BETWEEN (rule -> 'least')::integer AND (rule -> 'most')::integer
            AND content !~ E'[\\u0001-\\u001f\\u007f-\\u009f]'
        THEN
            RETURN content;
        END IF;
        wanted := format(
            'a string of %s to %s bytes with no control characters', rule -> 'least', rule -> 'most'
        );
    WHEN 'json' THEN
        IF is_too_deep(raw) THEN
            PERFORM refuse_field(index, path, 'is too deep; nest arrays and objects at most 127 deep');
        ELSIF has_huge_number(raw) THEN
            PERFORM refuse_field(index, path,
                'has a number that does not fit a 64-bit float; write it as a string');
        END IF;
        RETURN unmasked(raw);
    WHEN 'options' THEN
        IF found_type = 'object' AND octet_length(unmasked(raw)) <= (rule -> 'most')::integer THEN
            RETURN unmasked(raw);
        END IF;
        wanted := format('an object of at most %s bytes', rule -> 'most');
    WHEN 'integer' THEN
        IF octet_length(raw) <= 18 AND ltrim(raw, '-0123456789') = '' THEN
            IF raw::bigint BETWEEN (rule -> 'least')::bigint AND (rule -> 'most')::bigint THEN
                RETURN raw::bigint::text;
            END IF;
        END IF;
        wanted := format('a whole number from %s to %s', rule -> 'least', rule -> 'most');
    WHEN 'id' THEN
        IF is_id(raw) THEN
            RETURN content;
        END IF;
        wanted := 'a UUID with its hyphens';
    WHEN 'boolean' THEN
        IF found_type = 'boolean' THEN
            RETURN raw;
        END IF;
        wanted := 'true or false';
    WHEN 'string' THEN
        IF found_type = 'string' THEN
            RETURN content;
        END IF;
        wanted := 'a string';
    WHEN 'digest' THEN
        IF octet_length(content) = 32 AND ltrim(content, '0123456789abcdef') = '' THEN
            RETURN content;
        END IF;
        wanted := '32 hexadecimal digits in lower case';
    WHEN 'ids' THEN
        IF found_type = 'array' THEN
            SELECT bool_and(is_id(id)) AND sum(times) <= (rule -> 'most')::integer,
                '{' || string_agg(id, ',' ORDER BY first) || '}'
            INTO sound, content FROM (
                SELECT lower(item::text COLLATE "C") AS id, min(number) AS first, count(*) AS times
                FROM json_array_elements(value) WITH ORDINALITY AS items (item, number) GROUP BY 1
            ) AS distinct_ids;
            IF sound IS NOT FALSE THEN
                RETURN content;
            END IF;
        END IF;
        wanted := format('an array of at most %s UUIDs with their hyphens', rule -> 'most');
    WHEN 'strings' THEN
        IF found_type = 'object' THEN
            SELECT count(its_bytes) = count(*) AND count(DISTINCT bytes) = count(*)
                    AND coalesce(sum(length(bytes || its_bytes)), 0) <= (rule -> 'most')::integer,
                unmasked('{' || string_agg('"' || name || '":' || item, ',' ORDER BY bytes) || '}')
            INTO sound, content
            FROM json_each(value) AS items (name, item), string_bytes(name) AS bytes,
                string_bytes(CASE json_typeof(item) WHEN 'string' THEN item #>> '{}' END) AS its_bytes;
            IF sound THEN
                RETURN content;
            END IF;
        END IF;
        wanted := format(
            'an object of strings, with no name repeated and at most %s bytes of names and values',
            rule -> 'most'
        );
    END CASE;
    PERFORM refuse_field(index, path, format('is %s; use %s', excerpt(raw), wanted));
    RETURN NULL;
END $$;

-- Checks the job, or an object in it. pairs has the path and then the text of each field in it, at any
-- depth. options is the JSON of those that are options, or null.
CREATE FUNCTION {schema}.object_fields(
    index bigint, own_path text, object json, OUT pairs text[], OUT options text
) LANGUAGE plpgsql AS $$
DECLARE
    prefix text := CASE own_path WHEN '' THEN '' ELSE own_path || '.' END;
    missing jsonb := field_rules() -> own_path -> 'needs';
    seen text[] := '{}';
    name text;
    value json;
    rule jsonb;
    inner_fields record;
    field text;
BEGIN
    pairs := '{}';
    IF json_typeof(object) <> 'object' THEN
        PERFORM refuse_field(index, own_path, format('is %s; use an object', excerpt(object::text)));
    END IF;
    FOR name, value IN SELECT * FROM json_each(object) LOOP
        IF strpos(name, '~') > 0 AND name ~ '^([a-z_]|~3u00(5[fF]|[67].))+$' THEN
            name := convert_from(string_bytes(name), 'UTF8');
        END IF;
        rule := field_rules() -> (prefix || name);
        IF rule IS NULL OR name = '' OR strpos(name, '.') > 0 THEN
            PERFORM refuse_field(index, prefix || excerpt(name), CASE name
                WHEN '' THEN 'has a field with no name' ELSE 'is not a known field; check its spelling'
            END);
        ELSIF name = ANY (seen) THEN
            PERFORM refuse_field(index, prefix || name, 'is repeated; give it once');
        END IF;
        seen := seen || name;
        CONTINUE WHEN json_typeof(value) = 'null' AND rule ->> 'type' <> 'json';

        missing := missing - name;
        IF rule ->> 'type' = 'object' THEN
            inner_fields := object_fields(index, prefix || name, value);
            pairs := pairs || inner_fields.pairs;
            field := coalesce(inner_fields.options, '{}');
        ELSE
            field := field_text(index, prefix || name, rule, value);
        END IF;
        pairs := pairs || ARRAY[prefix || name, field];
        IF (rule -> 'option')::boolean AND field IS NOT NULL THEN
            options := concat_ws(',', options, '"' || name || '":' || field);
        END IF;
    END LOOP;
    IF missing <> '[]' THEN
        PERFORM refuse_field(index, prefix || (missing ->> 0), 'is missing');
    END IF;
    options := '{' || options || '}';
END $$;

-- Checks the size of arguments. The space between tokens does not count. Removing it is slow, so it
-- stays if it fits.
CREATE FUNCTION {schema}.fitted_args(index bigint, path text, args text, most_bytes integer) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF octet_length(args) > most_bytes THEN
        args := unmasked(regexp_replace(masked(args), '("[^"]*")|[[:space:]]+', E'\\1', 'g'));
    END IF;
    IF octet_length(args) > most_bytes THEN
        PERFORM refuse_field(index, path, format(
            'has %s bytes, and the limit is %s; keep large data elsewhere, or raise "max_payload"',
            octet_length(args), most_bytes
        ));
    END IF;
    RETURN args;
END $$;

-- Makes the job that the client would make of these fields.
CREATE FUNCTION {schema}.job_from_json(index bigint, object json, OUT job {schema}.given_job)
LANGUAGE plpgsql AS $$
DECLARE
    checked record := object_fields(index, '', object);
    given jsonb := jsonb_object(checked.pairs);
    most_bytes integer := coalesce((given ->> 'max_payload')::integer, 1048576);
    keep bigint := coalesce((given ->> 'keep_cancelled_ms')::bigint, 1209600000);
    by_args boolean := nullif((given ->> 'unique.by_args')::boolean, false);
    its_options json;
BEGIN
    job.id := coalesce((given ->> 'id')::uuid, new_job_id());
    job.queue := coalesce(given ->> 'queue', 'default');
    job.kind := given ->> 'kind';
    job.tenant := given ->> 'tenant';
    job.args := fitted_args(index, 'args', given ->> 'args', most_bytes);
    job.options := checked.options;
    job.priority := coalesce((given ->> 'priority')::smallint, 0::smallint);
    job.due_time := (given ->> 'start_at_ms')::bigint;
    job.delay := coalesce((given ->> 'delay_ms')::bigint, 0);
    job.start_time := (given ->> 'start_by_ms')::bigint;
    job.start_span := (given ->> 'start_within_ms')::bigint;
    IF given ?& '{start_at_ms, delay_ms}' THEN
        PERFORM refuse_field(index, 'start_at_ms', 'comes with "delay_ms"; give only one of them');
    ELSIF given ?& '{start_by_ms, start_within_ms}' THEN
        PERFORM refuse_field(index, 'start_by_ms', 'comes with "start_within_ms"; give only one of them');
    END IF;

    IF given ? 'unique' THEN
        IF num_nonnulls(given -> 'unique.key', by_args, given -> 'unique.digest') <> 1 THEN
            PERFORM refuse_field(index, 'unique', 'needs exactly one of "key", "by_args" and "digest"');
        END IF;
        job.unique_key := coalesce(given ->> 'unique.digest', CASE WHEN by_args
            THEN unique_digest(
                job.kind, job.tenant, 'args', convert_to(digest_input(masked(job.args)::json), 'UTF8')
            )
            ELSE unique_digest(job.kind, job.tenant, 'key', string_bytes(given ->> 'unique.key'))
        END);
        job.unique_window := (given ->> 'unique.within_ms')::bigint;
        job.keep_replaced := CASE given ->> 'unique.replace' WHEN 'true' THEN least(keep, 3600000) END;
        job.max_wait := (given ->> 'unique.max_wait_ms')::bigint;
        IF job.max_wait IS NOT NULL AND job.keep_replaced IS NULL THEN
            PERFORM refuse_field(index, 'unique.max_wait_ms', 'needs "replace": true');
        END IF;
    END IF;
    IF given ? 'key' THEN
        job.key := given ->> 'key.name';
        job.key_limit := (given ->> 'key.limit')::bigint;
    END IF;
    IF given ->> 'after' IS NOT NULL THEN
        job.parents := (given ->> 'after')::uuid[];
        job.keep_after_parent := CASE given ->> 'run_anyway' WHEN 'true' THEN NULL ELSE keep END;
    END IF;
    IF given ? 'on_failure' THEN
        job.follow_up_queue := coalesce(given ->> 'on_failure.queue', 'default');
        job.follow_up_kind := given ->> 'on_failure.kind';
        job.follow_up_args := fitted_args(index, 'on_failure.args', given ->> 'on_failure.args', most_bytes);
        job.follow_up_options := given ->> 'on_failure.options';
        job.follow_up_priority := coalesce((given ->> 'on_failure.priority')::smallint, 0::smallint);
        its_options := masked(job.follow_up_options)::json;
        job.follow_up_never_ahead := (its_options -> 'at_most_once')::text = 'true'
            OR (its_options -> 'max_crashes')::text = '1';
    END IF;
    IF given ->> 'at_most_once' = 'true' OR given ->> 'max_crashes' = '1' OR job.keep_replaced IS NOT NULL
    THEN
        job.never_ahead := true;
    END IF;
END $$;
