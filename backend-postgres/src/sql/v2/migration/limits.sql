SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
-- A migration takes as long as the store's size needs.
DO $$ BEGIN
    PERFORM set_config(name, '0', true) FROM pg_catalog.pg_settings
    WHERE name IN ('statement_timeout', 'transaction_timeout');
END $$;
