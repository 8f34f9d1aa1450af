SELECT pg_current_xact_id()::text::bigint, {schema}.settle_in_handler({settlements})
