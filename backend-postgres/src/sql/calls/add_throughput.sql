-- Rows are added in one order, and old ones are not waited for, so workers cannot deadlock.
WITH dropped AS (
    DELETE FROM {schema}.throughput WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM {schema}.throughput WHERE minute < $6 FOR UPDATE SKIP LOCKED
    ))
)
INSERT INTO {schema}.throughput AS stored (minute, queue, completed, failed, interrupted)
SELECT * FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::bigint[], $5::bigint[])
ORDER BY 1, 2
ON CONFLICT (minute, queue) DO UPDATE SET
    completed = stored.completed + excluded.completed,
    failed = stored.failed + excluded.failed,
    interrupted = stored.interrupted + excluded.interrupted
