-- The functions that the defaults of `jobs` call. They can be replaced, but not dropped.

-- Times are whole Unix milliseconds on the server's clock. now() would be the transaction's start.
CREATE OR REPLACE FUNCTION {schema}.now_ms() RETURNS bigint LANGUAGE sql VOLATILE
RETURN floor(date_part('epoch', clock_timestamp()) * 1000)::bigint;

-- A UUIDv7 that is ordered to the microsecond, for jobs that are enqueued with plain SQL.
CREATE OR REPLACE FUNCTION {schema}.new_job_id() RETURNS uuid LANGUAGE sql VOLATILE
RETURN (
    SELECT (lpad(to_hex(micros / 1000), 12, '0') || '7' || lpad(to_hex(micros % 1000 * 4), 3, '0')
        || right(gen_random_uuid()::text, 17))::uuid
    FROM (SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) AS clock (micros)
);
