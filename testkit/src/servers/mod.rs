//! Throw-away servers for tests, on Unix.
//!
//! Each listens on loopback, keeps its files in a temporary [`Folder`], and runs as `nobody` when
//! the test runs as root. No process or file outlives the test's process, even if that is killed,
//! so a server may be kept in a `static`.
//!
//! Every call here blocks. In async code, use `spawn_blocking`.

mod clock;
mod folder;
mod port;
mod postgres;
mod process;
mod redis;
#[cfg(test)]
mod tests;

pub use self::clock::SteppedClock;
pub use self::folder::Folder;
pub use self::port::Port;
pub use self::postgres::Postgres;
pub use self::process::{Program, Server};
pub use self::redis::Redis;
