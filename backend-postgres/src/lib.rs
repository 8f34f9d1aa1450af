//! The PostgreSQL backend of the winddown job queue, for PostgreSQL 14 and later.
//!
//! ```rust,no_run
//! use winddown_postgres::PostgresStore;
//!
//! # async fn example(pool: winddown_postgres::sqlx::PgPool) -> winddown_core::Result<()> {
//! let from_url = PostgresStore::connect("postgres://app@localhost/app").await?;
//! let from_pool = PostgresStore::builder().schema("jobs").connect_pool(pool).await?;
//! # Ok(())
//! # }
//! ```
//!
//! A `&mut sqlx::Transaction` can carry an enqueue, a message or a job's completion, so that it
//! commits with the application's own writes. So can a `&mut PgConnection` that is in a transaction.
//!
//! The default feature `tls` turns on sqlx's rustls, with ring and the system's roots. Without it,
//! connections have whatever TLS the application has chosen for sqlx, and a file in `sslrootcert`
//! is refused, because sqlx would trust other authorities too.

mod abandoned;
mod admin;
mod builder;
mod connections;
mod decode;
mod encode;
mod endpoint;
mod enqueue;
mod error;
mod hints;
mod idle;
mod lane;
mod libpq;
mod mail;
mod migrate;
mod options;
mod password_file;
mod position;
mod room;
mod route;
mod session;
mod shared;
mod source;
mod sql;
mod store;
mod throughput;
mod transaction;
mod url;
mod uuid;
mod worker;

/// The version of sqlx whose pools and transactions this crate accepts.
pub use sqlx;

pub use self::builder::PostgresBuilder;
pub use self::migrate::{Migration, migrations};
pub use self::store::PostgresStore;
