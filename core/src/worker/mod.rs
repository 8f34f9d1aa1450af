//! The worker. Handlers run on the application's runtime, and all else on a control thread.
//!
//! A job's path: `control` claims it in an exchange; `runs` gives it a slot and spawns its
//! `handler`; the result goes through `runs::outbox` into the next exchange. Beside that, `heartbeat`
//! keeps the lease, `upkeep` rescues, ticks and prunes for the whole fleet, and `observer` tells of
//! their calls.
//!
//! A stop's path: `runs::cancel` follows the phase, handing back what has not started and later
//! cancelling the rest. Once all is saved, `control` leaves the store. `service` only waits for those
//! two moments.
//!
//! Imports point one way: `batch` and the settings, then `runs`, then the `state` that the loops share,
//! then the loops, then `control`, and last the public types.

mod batch;
mod builder;
mod control;
mod details;
mod done;
mod handler;
mod heartbeat;
mod inline;
mod lease;
mod observer;
mod orphans;
mod preflight;
mod proof;
mod runs;
mod service;
mod settings;
mod spawn;
mod state;
mod stops;
mod throughput;
mod ticks;
mod upkeep;
mod uptime;
mod verdict;

pub use self::batch::BatchItem;
pub use self::builder::WorkerBuilder;
pub use self::inline::Inline;
pub use self::preflight::{Misfit, Preflight};
pub use self::service::Worker;
