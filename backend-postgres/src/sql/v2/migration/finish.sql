DROP PROCEDURE {schema}.migrate_pages;
ALTER TABLE {schema}.jobs DROP checkpoint;
UPDATE {schema}.store_format SET version = 2, oldest_usable = 2;
