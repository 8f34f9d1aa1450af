//! The conformance suite on SQLite.

mod backend;

winddown_testkit::conformance!(backend::SqliteBackend);
