//! What only SQLite has. The conformance suite is run by `winddown-testkit`.

#[cfg(unix)]
mod access;
mod admission;
mod clock;
mod damage;
mod drivers;
mod dumps;
#[cfg(unix)]
mod exits;
mod files;
mod formats;
mod inbox;
mod lateness;
#[cfg(unix)]
mod lock_files;
mod locks;
mod long_args;
mod migration;
mod plans;
mod pruning;
mod rejected_mends;
mod rejected_unblocks;
mod rejections;
#[cfg(unix)]
mod removal;
mod restores;
#[cfg(feature = "sqlx")]
mod sqlx_transactions;
mod statement;
mod support;
mod tenants;
// Tells clippy that its functions are tests, though a macro calls them.
#[cfg(test)]
mod transactions;
#[cfg(test)]
mod waits;
