-- No row if the schema is missing; otherwise whether it has a store. Unlike to_regclass, this
-- reads no cache, and so sees a migration that has just committed.
SELECT EXISTS (
    SELECT FROM pg_catalog.pg_class WHERE relnamespace = namespace.oid AND relname = 'store_format'
)
FROM pg_catalog.pg_namespace AS namespace WHERE nspname::text = $1
