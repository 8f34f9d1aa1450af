//! The conformance suite on PostgreSQL.

mod backend;

winddown_testkit::conformance!(backend::PostgresBackend);
