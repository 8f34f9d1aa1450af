-- No row if the schema is missing; otherwise whether it has a store, and whether that has
-- current_format. Unlike to_regclass, this reads no cache, and so sees a migration that has just
-- committed.
SELECT EXISTS (
    SELECT FROM pg_catalog.pg_class WHERE relnamespace = namespace.oid AND relname = 'store_format'
), EXISTS (
    SELECT FROM pg_catalog.pg_proc WHERE pronamespace = namespace.oid AND proname = 'current_format'
)
FROM pg_catalog.pg_namespace AS namespace WHERE nspname::text = $1
