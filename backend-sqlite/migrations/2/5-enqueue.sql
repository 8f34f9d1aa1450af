-- `INSERT INTO winddown_enqueue VALUES (?)`, which enqueues the jobs of one JSON text. A new store
-- is given this file too.
--
-- A trigger has no variables, so there are three, and each passes its values to the next through a
-- view with no rows. They run in the application's SQLite, so they use nothing that 3.37 lacks.
-- There, RAISE takes only a fixed text. So a message is given to `json_extract` as a path, which
-- fails and quotes it. A null path does nothing.

-- The fields of a job. `least` and `most` bound an integer, or the bytes of a name or of strings.
-- An option is stored under its own name in the job's `options`.
CREATE VIEW winddown_enqueue_fields (path, type, least, most, role) AS VALUES
    ('kind',                'name',    1,     128,             'needed'),
    ('args',                'json',    NULL,  NULL,            'needed'),
    ('id',                  'uuid',    NULL,  NULL,            NULL),
    ('queue',               'name',    1,     128,             NULL),
    ('tenant',              'name',    1,     128,             NULL),
    ('priority',            'integer', -1000, 1000,            NULL),
    ('delay_ms',            'integer', 0,     3153600000000,   NULL),
    ('start_at_ms',         'integer', 0,     253370764799999, NULL),
    ('start_within_ms',     'integer', 1,     3153600000000,   NULL),
    ('start_by_ms',         'integer', 0,     253370764799999, NULL),
    ('max_attempts',        'integer', 1,     4294967295,      'option'),
    ('max_crashes',         'integer', 1,     4294967295,      'option'),
    ('timeout_ms',          'integer', 1,     3153600000000,   'option'),
    ('progress_timeout_ms', 'integer', 1,     3153600000000,   'option'),
    ('backoff',             'object',  NULL,  NULL,            'option'),
    ('backoff.first_ms',    'integer', 0,     3153600000000,   'needed'),
    ('backoff.longest_ms',  'integer', 0,     3153600000000,   'needed'),
    ('at_most_once',        'boolean', NULL,  NULL,            'option'),
    ('metadata',            'strings', 0,     8192,            'option'),
    ('unique',              'object',  NULL,  NULL,            NULL),
    ('unique.key',          'text',    NULL,  NULL,            NULL),
    ('unique.by_args',      'boolean', NULL,  NULL,            NULL),
    ('unique.digest',       'digest',  NULL,  NULL,            NULL),
    ('unique.within_ms',    'integer', 1,     3153600000000,   NULL),
    ('unique.replace',      'boolean', NULL,  NULL,            NULL),
    ('unique.max_wait_ms',  'integer', 1,     3153600000000,   NULL),
    ('key',                 'object',  NULL,  NULL,            NULL),
    ('key.name',            'name',    1,     128,             'needed'),
    ('key.limit',           'integer', 1,     1000000,         'needed'),
    ('after',               'uuids',   NULL,  NULL,            NULL),
    ('run_anyway',          'boolean', NULL,  NULL,            NULL),
    ('keep_cancelled_ms',   'integer', 0,     3153600000000,   NULL),
    ('max_payload',         'integer', 1,     67108864,        NULL),
    ('on_failure',          'object',  NULL,  NULL,            NULL),
    ('on_failure.kind',     'name',    1,     128,             'needed'),
    ('on_failure.args',     'json',    NULL,  NULL,            'needed'),
    ('on_failure.queue',    'name',    1,     128,             NULL),
    ('on_failure.priority', 'integer', -1000, 1000,            NULL),
    ('on_failure.options',  'options', NULL,  NULL,            NULL);

CREATE VIEW winddown_enqueue (jobs) AS SELECT NULL WHERE false;

-- Checks what concerns the whole text. Character 65279 is the byte order mark, with which some
-- editors begin a file.
CREATE TRIGGER winddown_enqueue_all INSTEAD OF INSERT ON winddown_enqueue BEGIN
    SELECT json_extract('{}', 'winddown: ' || CASE
        WHEN new.jobs IS NULL
            THEN 'the JSON is NULL; pass a job or an array of jobs, or check the path of your file'
        WHEN typeof(new.jobs) <> 'text'
            THEN 'the JSON must be bound as text, not as ' || typeof(new.jobs)
        WHEN start IN ('FFFE', 'FEFF') OR start GLOB '00??' OR start GLOB '??00'
            THEN 'the JSON is in UTF-16 or UTF-32; save it as UTF-8'
        WHEN length(CAST(jobs AS BLOB)) > 134217728 THEN 'the JSON must be at most 128 MiB'
        WHEN instr(jobs, char(0)) OR NOT json_valid(jobs)
            THEN 'the text is not valid JSON, or args is nested far too deep'
        -- GLOB reads most broken characters as U+FFFD, and of the sound ones only these three.
        WHEN replace(replace(replace(jobs, char(65533), ' '), char(65534), ' '), char(65535), ' ')
            GLOB '*' || char(65533) || '*' THEN 'the JSON is not in UTF-8; save it as UTF-8'
        WHEN json_type(jobs) = 'object'
            THEN iif(json_array_length(jobs, '$.after') > 100000,
                     'after must have at most 100000 ids', NULL)
        WHEN json_type(jobs) <> 'array' THEN 'the JSON must be an object, or an array of them'
        WHEN json_array_length(jobs) > 100000 THEN 'the array must have at most 100000 jobs'
        WHEN (SELECT sum(json_array_length(value, '$.after')) FROM json_each(jobs)
              WHERE type = 'object') > 100000 THEN 'after must have at most 100000 ids in all jobs'
        ELSE (
            SELECT printf('job %d: id is also that of job %d', max(key), min(key))
            FROM (SELECT key, lower(json_extract(value, '$.id')) AS id FROM json_each(jobs)
                  WHERE type = 'object')
            WHERE id IS NOT NULL
            GROUP BY id HAVING count(*) > 1
        )
    END)
    FROM (SELECT ltrim(new.jobs, char(65279)) AS jobs,
                 hex(substr(CAST(new.jobs AS BLOB), 1, 2)) AS start);

    INSERT INTO winddown_enqueue_job (job, label, now, last_seq, number, scanned)
    SELECT iif(type = 'object', value, NULL),
           'winddown: ' || iif(is_array, 'job ' || key || ': ', ''), now, last_seq,
           (last_seq & 0x7ffffff) + key,
           replace(replace(value, '\\', '\u005c'), '\u0000', '\u0001')
    FROM (SELECT jobs, json_type(jobs) = 'array' AS is_array,
                 CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) AS now,
                 coalesce((SELECT max(seq) FROM winddown_jobs), 0) AS last_seq
          FROM (SELECT ltrim(new.jobs, char(65279)) AS jobs)
          -- This keeps SQLite from working these out once for each job.
          LIMIT -1)
    CROSS JOIN json_each(iif(is_array, jobs, '[' || jobs || ']'));
END;

-- `label` begins a message. `last_seq` is the highest before this statement. `number` rises from
-- job to job. `scanned` is a copy of the job for the checks: each of its backslashes begins an
-- escape, and it has U+0001 for U+0000, at which an older SQLite would end a string.
CREATE VIEW winddown_enqueue_job (job, label, now, last_seq, number, scanned) AS
SELECT NULL, NULL, NULL, NULL, NULL, NULL WHERE false;

-- Checks one job.
CREATE TRIGGER winddown_enqueue_check INSTEAD OF INSERT ON winddown_enqueue_job BEGIN
    SELECT json_extract('{}', new.label || 'a job must be an object') WHERE new.job IS NULL;

    -- With 1 for the first half of a surrogate pair and 2 for the second, each 1 must have its 2
    -- next, and there must be as many of each.
    SELECT json_extract('{}', new.label || path || ' has half of a surrogate pair') FROM (
        SELECT path, replace(replace(replace(replace(replace(replace(replace(replace(
                   lower(json_extract(new.scanned, '$.' || path, '$.none')),
                   '\ud8', char(1)), '\ud9', char(1)), '\uda', char(1)), '\udb', char(1)),
                   '\udc', char(2)), '\udd', char(2)), '\ude', char(2)), '\udf', char(2)) AS marked
        FROM winddown_enqueue_fields
        WHERE instr(lower(new.scanned), '\ud')
          AND (type = 'name' OR type = 'text' OR type = 'json' OR type = 'strings'
               OR type = 'options')
          AND instr(lower(json_extract(new.scanned, '$.' || path, '$.none')), '\ud')
        -- This keeps SQLite from working out `marked` once for each use.
        LIMIT -1
    )
    WHERE marked GLOB '*' || char(1) || '??[^' || char(2) || ']*'
       OR length(replace(marked, char(1), '')) <> length(replace(marked, char(2), ''));

    SELECT json_extract('{}', new.label || coalesce((
        SELECT f.path || CASE
            WHEN given.times > 1 THEN ' is given twice'
            WHEN given.type = 'null' OR f.type = 'json' THEN NULL
            WHEN f.type = 'integer' THEN iif(
                given.type = 'integer' AND given.value BETWEEN least AND most,
                NULL, printf(' must be a whole number from %d to %d', least, most))
            WHEN f.type = 'name' THEN iif(
                given.type = 'text' AND length(CAST(given.value AS BLOB)) BETWEEN least AND most
                    AND given.value NOT GLOB '*[' || char(1, 45, 31, 127, 45, 159) || ']*',
                NULL, printf(' must be %d to %d bytes of text with no control characters', least, most))
            WHEN f.type = 'boolean'
                THEN iif(given.type IN ('true', 'false'), NULL, ' must be true or false')
            WHEN f.type = 'text' THEN iif(given.type = 'text', NULL, ' must be a string')
            WHEN f.type = 'digest' THEN iif(
                given.type = 'text' AND length(given.value) = 32
                    AND given.value NOT GLOB '*[^0-9a-f]*',
                NULL, ' must be 32 hexadecimal digits in lower case')
            WHEN f.type = 'uuid' THEN iif(
                given.type = 'text' AND given.value GLOB uuid,
                NULL, ' must be a UUID, with its hyphens')
            WHEN f.type = 'uuids' THEN iif(
                given.type = 'array' AND NOT EXISTS (
                    SELECT 1 FROM json_each(given.value) WHERE type <> 'text' OR value NOT GLOB uuid
                ),
                NULL, ' must be an array of UUIDs, with their hyphens')
            WHEN given.type <> 'object' THEN ' must be an object'
            WHEN f.type = 'strings' THEN (
                SELECT CASE
                    WHEN max(type <> 'text') THEN ' must have only strings as its values'
                    WHEN count(DISTINCT key) < count(*) THEN ' has a name twice'
                    WHEN sum(length(CAST(key || value AS BLOB))) > most
                        THEN printf(' must have at most %d bytes of names and values', most)
                END
                FROM json_each(given.value)
            )
        END
        FROM winddown_enqueue_fields f WHERE f.path = given.path
    ), CASE
        WHEN NOT EXISTS (SELECT 1 FROM winddown_enqueue_fields f WHERE f.path = given.path)
            THEN json_quote(substr(given.path, 1, 60)) || ' is not a field of a job'
        -- An older SQLite does not find a name that has escapes.
        WHEN json_type(new.job, '$.' || given.path) IS NULL
            THEN given.path || ' must be written with no dot and no escape in its name'
    END))
    FROM (
        SELECT path, type, value, count(*) AS times FROM (
            SELECT key AS path, type, iif(key = 'args', NULL, value) AS value
            FROM json_each(new.scanned)
            UNION ALL
            SELECT a.key || '.' || b.key, b.type, iif(b.key = 'args', NULL, b.value)
            FROM json_each(new.scanned) a
            CROSS JOIN json_each(iif(
                a.type = 'object' AND a.key NOT IN ('args', 'metadata') AND length(a.key) < 60,
                a.value, '{}'
            )) b
        )
        GROUP BY path
    ) given
    CROSS JOIN (SELECT replace('xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx', 'x', '[0-9a-fA-F]') AS uuid);

    SELECT json_extract('{}', new.label || path || ' is missing') FROM winddown_enqueue_fields
    WHERE role = 'needed' AND CASE
        WHEN json_type(new.job, '$.' || path) <> iif(type = 'json', '', 'null') THEN false
        WHEN NOT instr(path, '.') THEN true
        ELSE json_type(new.job, '$.' || substr(path, 1, instr(path, '.') - 1)) = 'object' END;

    SELECT json_extract('{}', new.label || CASE
        WHEN json_extract(new.job, '$.delay_ms') + json_extract(new.job, '$.start_at_ms') IS NOT NULL
            THEN 'give only one of delay_ms and start_at_ms'
        WHEN json_extract(new.job, '$.start_within_ms') + json_extract(new.job, '$.start_by_ms')
            IS NOT NULL THEN 'give only one of start_within_ms and start_by_ms'
        WHEN json_extract(new.job, '$.unique.max_wait_ms') IS NOT NULL
            AND json_type(new.job, '$.unique.replace') IS NOT 'true'
            THEN 'unique.max_wait_ms is for a job that replaces; add unique.replace'
        WHEN json_type(new.job, '$.unique') = 'object' AND 1 <>
            (json_type(new.job, '$.unique.key') IS 'text')
            + (json_type(new.job, '$.unique.by_args') IS 'true')
            + (json_type(new.job, '$.unique.digest') IS 'text')
            THEN 'unique must have exactly one of key, by_args and digest'
    END);

    -- The fields that hold any JSON. With two paths, `json_extract` gives an array that has the value
    -- as it was written.
    SELECT json_extract('{}', new.label || path || CASE
        WHEN length(CAST(listed AS BLOB)) - length('[,null]') > most
            THEN printf(' must be at most %d bytes', most)
                 || iif(path GLOB '*args', ', unless you raise max_payload', '')
        WHEN EXISTS (SELECT 1 FROM json_tree(listed) WHERE atom IN (9e999, -9e999))
            THEN ' has a number that does not fit a 64-bit float'
        -- Only a text with enough brackets, and a value that is long enough, can be too deep.
        WHEN length(listed) - length(replace(replace(listed, '[', ''), '{', '')) > 128 AND EXISTS (
            WITH RECURSIVE nested (value, depth) AS (
                SELECT listed, 0
                UNION ALL
                SELECT part.value, depth + 1 FROM nested CROSS JOIN json_each(nested.value) part
                WHERE part.type IN ('array', 'object') AND length(part.value) >= 2 * (128 - depth)
            )
            SELECT 1 FROM nested WHERE depth = 128
        ) THEN ' must be nested less than 128 deep'
    END)
    FROM (
        SELECT column1 AS path, json_extract(new.job, '$.' || column1, '$.none') AS listed,
               coalesce(column2, json_extract(new.job, '$.max_payload'), 1048576) AS most
        FROM (VALUES ('args', NULL), ('on_failure.args', NULL), ('on_failure.options', 65536))
        WHERE json_type(new.job, '$.' || column1) IS NOT NULL
        -- This keeps SQLite from working out `listed` once for each use.
        LIMIT -1
    );

    -- Each pair of hexadecimal digits picks its byte out of all 256.
    INSERT INTO winddown_enqueue_row (job, label, now, last_seq, args, keep, ids) VALUES (
        new.job, new.label, new.now, new.last_seq,
        (SELECT substr(listed, 2, length(listed) - length('[,null]'))
         FROM (SELECT json_extract(new.job, '$.args', '$.none') AS listed)),
        coalesce(json_extract(new.job, '$.keep_cancelled_ms'), 1209600000),
        (SELECT CAST(group_concat(substr(
             x'000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f202122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f404142434445464748494a4b4c4d4e4f505152535455565758595a5b5c5d5e5f606162636465666768696a6b6c6d6e6f707172737475767778797a7b7c7d7e7f808182838485868788898a8b8c8d8e8f909192939495969798999a9b9c9d9e9fa0a1a2a3a4a5a6a7a8a9aaabacadaeafb0b1b2b3b4b5b6b7b8b9babbbcbdbebfc0c1c2c3c4c5c6c7c8c9cacbcccdcecfd0d1d2d3d4d5d6d7d8d9dadbdcdddedfe0e1e2e3e4e5e6e7e8e9eaebecedeeeff0f1f2f3f4f5f6f7f8f9fafbfcfdfeff',
             1 + 16 * instr('123456789abcdef', substr(uuid, pair.value, 1))
               + instr('123456789abcdef', substr(uuid, pair.value + 1, 1)),
             1
         ), '') AS BLOB)
         FROM (
             SELECT coalesce(
                 lower(json_extract(new.job, '$.id')),
                 printf('%08x-%04x-7%03x-8%03x-%x%011x', new.now >> 16, new.now & 0xffff,
                        new.number >> 16, new.number >> 4 & 0xfff, new.number & 0xf,
                        random() & 0xfffffffffff)
             ) AS uuid
             UNION ALL
             SELECT DISTINCT lower(value) FROM json_each(new.job, '$.after') WHERE type = 'text'
         )
         CROSS JOIN json_each('[1, 3, 5, 7, 10, 12, 15, 17, 20, 22, 25, 27, 29, 31, 33, 35]') pair)
    );
END;

-- `ids` has the job's id and then those of its parents, end to end.
CREATE VIEW winddown_enqueue_row (job, label, now, last_seq, args, keep, ids) AS
SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL WHERE false;

-- Stores one job, unless it has been stored before.
CREATE TRIGGER winddown_enqueue_store INSTEAD OF INSERT ON winddown_enqueue_row
WHEN NOT EXISTS (SELECT 1 FROM winddown_jobs WHERE id = substr(new.ids, 1, 16))
 AND NOT EXISTS (SELECT 1 FROM winddown_removed WHERE id = substr(new.ids, 1, 16)) BEGIN
    SELECT json_extract('{}', new.label || 'after has ' || lower(printf(
               '%s-%s-%s-%s-%s', hex(substr(parent, 1, 4)), hex(substr(parent, 5, 2)),
               hex(substr(parent, 7, 2)), hex(substr(parent, 9, 2)), hex(substr(parent, 11))
           )) || problem)
    FROM (
        SELECT parent, CASE
            WHEN NOT EXISTS (SELECT 1 FROM winddown_jobs WHERE id = parent)
                THEN ', which is not stored and does not come earlier'
            WHEN (SELECT seq FROM winddown_jobs WHERE id = parent) > new.last_seq
                AND (SELECT uniqueness FROM winddown_inbox WHERE job = parent) IS NOT NULL
                THEN ', which is a unique job of the same statement'
        END AS problem
        FROM (SELECT substr(new.ids, 17 + 16 * key, 16) AS parent
              FROM json_each(new.job, '$.after') WHERE length(new.ids) > 16 + 16 * key)
    )
    WHERE length(new.ids) > 16 AND problem IS NOT NULL;

    REPLACE INTO winddown_inbox (job, keep_replaced, uniqueness)
    SELECT substr(new.ids, 1, 16), min(new.keep, 3600000), json_extract(new.job, '$.unique')
    WHERE length(new.ids) > 16 OR json_type(new.job, '$.unique') = 'object'
       OR json_type(new.job, '$.key') = 'object';

    INSERT INTO winddown_jobs (
        id, queue, kind, tenant, priority, state, created_at, due_at, start_by, key, key_limit,
        parents, keep_after_parent, never_ahead, has_follow_up, options, args
    ) VALUES (
        substr(new.ids, 1, 16),
        coalesce(json_extract(new.job, '$.queue'), 'default'),
        json_extract(new.job, '$.kind'),
        json_extract(new.job, '$.tenant'),
        coalesce(json_extract(new.job, '$.priority'), 0),
        CASE
            WHEN length(new.ids) > 16 OR json_type(new.job, '$.unique') = 'object'
                OR json_type(new.job, '$.key') = 'object' THEN 'waiting'
            WHEN json_extract(new.job, '$.delay_ms') > 0
                OR json_extract(new.job, '$.start_at_ms') > new.now THEN 'scheduled'
            ELSE 'ready'
        END,
        new.now,
        coalesce(json_extract(new.job, '$.start_at_ms'),
                 new.now + json_extract(new.job, '$.delay_ms'), new.now),
        coalesce(json_extract(new.job, '$.start_by_ms'),
                 new.now + json_extract(new.job, '$.start_within_ms')),
        json_extract(new.job, '$.key.name'),
        json_extract(new.job, '$.key.limit'),
        iif(length(new.ids) > 16, substr(new.ids, 17), NULL),
        iif(length(new.ids) > 16 AND json_extract(new.job, '$.run_anyway') IS NOT 1, new.keep, NULL),
        json_extract(new.job, '$.at_most_once') IS 1 OR json_extract(new.job, '$.max_crashes') IS 1
            OR json_extract(new.job, '$.unique.replace') IS 1,
        json_type(new.job, '$.on_failure') IS 'object',
        -- serde_json would not read -0 as a whole number.
        (SELECT '{' || group_concat('"' || path || '":' || CASE type
                    WHEN 'boolean' THEN json_type(new.job, '$.' || path)
                    WHEN 'object' THEN replace(json_extract(new.job, '$.' || path), ':-0', ':0')
                    ELSE json_extract(new.job, '$.' || path)
                END) || '}'
         FROM winddown_enqueue_fields
         WHERE role = 'option' AND json_type(new.job, '$.' || path) <> 'null'
           AND json_extract(new.job, '$.' || path) <> '{}'),
        iif(length(CAST(new.args AS BLOB)) > 1000, '"winddown_long_args"', new.args)
    );

    INSERT INTO winddown_add_lane
    SELECT queue, tenant, priority, kind FROM winddown_jobs
    WHERE id = substr(new.ids, 1, 16) AND tenant IS NOT NULL;

    REPLACE INTO winddown_long_args (job, args)
    SELECT seq, new.args FROM winddown_jobs
    WHERE id = substr(new.ids, 1, 16) AND args = '"winddown_long_args"';

    REPLACE INTO winddown_follow_ups (job, queue, kind, priority, never_ahead, options, args)
    SELECT substr(new.ids, 1, 16),
           coalesce(json_extract(new.job, '$.on_failure.queue'), 'default'),
           json_extract(new.job, '$.on_failure.kind'),
           coalesce(json_extract(new.job, '$.on_failure.priority'), 0),
           json_extract(new.job, '$.on_failure.options.at_most_once') IS 1
               OR json_extract(new.job, '$.on_failure.options.max_crashes') IS 1,
           json_extract(new.job, '$.on_failure.options'),
           (SELECT substr(listed, 2, length(listed) - length('[,null]'))
            FROM (SELECT json_extract(new.job, '$.on_failure.args', '$.none') AS listed))
    WHERE json_type(new.job, '$.on_failure') = 'object';
END;
