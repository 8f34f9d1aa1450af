-- One statement, so that it happens wholly or not at all, even outside a transaction.
DO {quote} BEGIN

-- By this lock, a process that connects meanwhile knows to wait.
PERFORM pg_advisory_xact_lock(hashtext('winddown'), hashtext(nspname))
FROM {schema}.store_format, pg_catalog.pg_class, pg_catalog.pg_namespace
WHERE pg_class.oid = store_format.tableoid AND pg_namespace.oid = relnamespace;

{start}
CALL {schema}.migrate_pages(0, 4294967295);

{finish}
END {quote};
