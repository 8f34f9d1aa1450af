BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = '60s';
SET LOCAL idle_in_transaction_session_timeout = '{patience}'
