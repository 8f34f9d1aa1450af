//! What only the PostgreSQL backend does. The rules that it shares are in `winddown-testkit`.
//!
//! These tests need PostgreSQL's server programs, `psql`, `pg_dump`, `pgbouncer`, `openssl`,
//! `faketime` and `libnss_wrapper.so`.
#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a helper may fail its test by panicking")]

mod arguments;
mod clocks;
mod connecting;
mod damage;
mod dumps;
mod durability;
mod environment;
mod format_1;
mod hints;
mod hosts;
mod lateness;
mod limits;
mod locks;
mod lost_commits;
mod mail;
mod migrations;
mod passwords;
mod plans;
mod pool;
mod pooler;
mod pruning;
mod reads;
mod rejections;
mod replacing;
mod reports;
mod scene;
mod sessions;
mod statement;
mod support;
mod tenants;
#[cfg(feature = "tls")]
mod tls;
mod transactions;
mod unblocks;
mod unique;
mod waiting;
mod working;
