-- For a store that lacks current_format. With no row either, it can only be of format 1.
SELECT coalesce(max(version), 1) AS version, coalesce(max(oldest_usable), 1) AS oldest_usable
FROM {schema}.store_format
