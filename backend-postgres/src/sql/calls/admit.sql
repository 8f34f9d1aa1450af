SELECT pg_current_xact_id()::text::bigint, collided, holders, woken,
    CASE WHEN NOT $17 THEN {synchronous} END
FROM {schema}.admit({new_jobs}, CASE WHEN $17 THEN 0 ELSE {schema}.full_budget() END, false)
