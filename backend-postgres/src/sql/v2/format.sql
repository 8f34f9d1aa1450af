-- The store's format. A database that was made from a dump of the schema alone, or whose tables were
-- all emptied, has no row that says it. So each format has this function, with its own numbers.
CREATE FUNCTION {schema}.current_format(OUT version integer, OUT oldest_usable integer)
LANGUAGE plpgsql STABLE {settings} AS $$
BEGIN
    SELECT coalesce(max(stored.version), 2), coalesce(max(stored.oldest_usable), 2)
    INTO version, oldest_usable FROM store_format AS stored;
END $$;
