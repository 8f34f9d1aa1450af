//! The Redis backend of the winddown job queue, for Redis 7 or later and for Valkey.
//!
//! ```no_run
//! # async fn example() -> winddown_core::Result<()> {
//! use winddown_redis::RedisStore;
//!
//! let store = RedisStore::connect("redis://localhost?prefix=shop").await?;
//! # Ok(()) }
//! ```
//!
//! Every transition is one Lua script on one primary, which may be found through Sentinel or be
//! part of a Cluster. An enqueue is refused if the server says that it would lose the job, and
//! waits for a replica if there is one.
//!
//! This crate turns on rustls's `ring` feature. An application that also has rustls's `aws-lc-rs`
//! feature must call `CryptoProvider::install_default` before its own use of TLS, since rustls
//! cannot choose between two providers.

mod admin;
mod builder;
mod check;
mod connect;
mod connection;
mod credentials;
mod decode;
mod dial;
mod durability;
mod encode;
mod error;
mod link;
mod lookout;
mod mail;
mod migration;
mod record;
mod replica;
mod script;
mod sentinel;
mod settings;
mod socket;
mod store;
mod survey;
mod task;
mod tls;
mod topology;
mod url;
mod verifier;
mod wake;
mod worker;

pub use builder::RedisBuilder;
pub use store::RedisStore;
