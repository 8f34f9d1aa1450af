SELECT pg_current_xact_id()::text::bigint,
    '{}'::uuid[] AS collided, '{}'::uuid[] AS holders, '{}'::text[] AS woken,
    CASE WHEN NOT $14 THEN {synchronous} END
FROM {schema}.enqueue_plain($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)
