//! What only SQLite has. The conformance suite is run by `winddown-testkit`.

mod admission;
mod files;
mod formats;
mod locks;
mod support;
mod transactions;
