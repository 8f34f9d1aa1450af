//! The conformance suite on Redis.

mod backend;

winddown_testkit::conformance!(backend::RedisBackend);
