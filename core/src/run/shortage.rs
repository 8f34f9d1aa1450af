//! Runs that fail because their worker is short of descriptors, processes or memory.

use std::error::Error as StdError;
use std::io;
use std::time::Duration;

use crate::error::{Error, causes};
use crate::job::{RunEnd, history};

/// How the error of such a run begins, in its job's history.
pub(super) const SHORT: &str = "the worker ran short: ";

/// After this many in a row, over a quarter of an hour, it is the job that needs too much.
const MOST_IN_A_ROW: usize = 12;

/// ENFILE and EMFILE, which have no `ErrorKind`. On Windows: too many open files, or sockets.
const NO_DESCRIPTOR: [i32; 2] = if cfg!(windows) { [4, 10024] } else { [23, 24] };

pub(super) fn is_shortage(error: &(dyn StdError + 'static)) -> bool {
    causes(error).any(|cause| match (cause.downcast_ref::<io::Error>(), cause.downcast_ref()) {
        (Some(error), _) => error.raw_os_error().is_some_and(|code| {
            NO_DESCRIPTOR.contains(&code) || error.kind() == io::ErrorKind::OutOfMemory
        }),
        // How the system refuses another process or thread.
        (_, Some(Error::Os { source, .. })) => source.kind() == io::ErrorKind::WouldBlock,
        _ => false,
    })
}

/// How long a job with this history waits after a shortage, or `None` if that now uses an attempt.
pub(super) fn delay(history: Option<&str>) -> Option<Duration> {
    let runs = history::runs(history);
    let short = runs.iter().rev().take_while(|run| {
        run.end() == RunEnd::Interrupted
            && run.error().is_some_and(|error| error.starts_with(SHORT))
    });
    let streak = short.count();
    (streak < MOST_IN_A_ROW).then(|| Duration::from_millis(250 << streak))
}
