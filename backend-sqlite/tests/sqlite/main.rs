//! What only SQLite has. The conformance suite is run by `winddown-testkit`.

#[cfg(unix)]
mod access;
mod admission;
mod clock;
mod damage;
mod dumps;
#[cfg(unix)]
mod exits;
mod files;
mod formats;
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
mod support;
mod transactions;
