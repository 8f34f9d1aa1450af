//! What backends have asked to do before the process exits.

use std::time::Instant;

use parking_lot::Mutex;

use crate::error::Error;

type Flush = fn(Instant) -> Vec<Error>;

static FLUSHES: Mutex<Vec<Flush>> = Mutex::new(Vec::new());

/// Has [`run_and_exit`](crate::Supervisor::run_and_exit) call `flush` once every service has closed.
/// It is for a backend whose stores have work left in this process, such as a log to move into a
/// file. Call this once. It covers all of the backend's stores, since a supervisor does not know
/// which ones its services use.
///
/// `flush` runs on a thread of its own, and should return by the time that it is given. The stop's
/// deadline does not wait for it. Its errors go [into the report](crate::StopReport::unflushed) and
/// make the stop unclean, except [`Error::Unavailable`], which means that the work falls to another
/// process. The stores must stay usable afterwards.
pub fn flush_before_exit(flush: fn(Instant) -> Vec<Error>) {
    FLUSHES.lock().push(flush);
}

pub(crate) fn flushes() -> Vec<Flush> {
    FLUSHES.lock().clone()
}
