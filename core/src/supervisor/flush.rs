//! Lets backends finish their files before `run_and_exit` ends the process.

use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::Error;
use crate::stop::{Phase, StopState, Unflushed};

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

/// What the report says if the deadline comes first.
pub(super) fn out_of_time() -> Vec<Unflushed> {
    let why = "there was no time to finish the store's files; do not copy one without the others";
    let any = !FLUSHES.lock().is_empty();
    Vec::from_iter(any.then(|| Unflushed { why: why.to_owned(), failed: true }))
}

pub(super) async fn all(stop: &StopState) -> Vec<Unflushed> {
    let flushes = FLUSHES.lock().clone();
    if flushes.is_empty() {
        return Vec::new();
    }
    let deadline = stop.latest_entry(Phase::Stopped).unwrap_or_else(Instant::now);
    // Early enough that a backend's own account gets into the report.
    let by = deadline - stop.policy().reserve();
    let (done, errors) = oneshot::channel();
    let run = move || drop(done.send(flushes.iter().flat_map(|flush| flush(by)).collect()));
    let errors = match crate::thread::spawn("winddown-flush", run) {
        Ok(()) => errors.await.unwrap_or_else(|e| vec![Error::store("a flush panicked", e)]),
        Err(error) => vec![error],
    };
    let unflushed = |error: Error| Unflushed {
        why: crate::text::clean(&error),
        failed: !matches!(error, Error::Unavailable { .. }),
    };
    errors.into_iter().map(unflushed).collect()
}
