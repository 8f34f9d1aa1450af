-- Old rows are not waited for, so workers cannot deadlock. The new one is not among those that are seen.
WITH dropped AS (
    DELETE FROM {schema}.stops WHERE number = ANY (ARRAY(
        SELECT number FROM {schema}.stops
        WHERE number <= (SELECT number FROM {schema}.stops ORDER BY number DESC LIMIT 1 OFFSET $2::bigint - 1)
        FOR UPDATE SKIP LOCKED
    ))
)
INSERT INTO {schema}.stops (text) VALUES ($1)
