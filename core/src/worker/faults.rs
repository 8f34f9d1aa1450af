use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use crate::Error;
use crate::log::Log;
use crate::text::describe;

/// Calls are retried twice a second, which is too often to log.
const QUIET: Duration = Duration::from_secs(5);

/// The store calls that have failed, for the log and the stop report.
pub(super) struct Faults {
    log: Log,
    latest: RefCell<Option<String>>,
    logged_at: Cell<Option<Instant>>,
    unlogged: Cell<u64>,
}

impl Faults {
    pub(super) fn new(log: Log) -> Self {
        Self { log, latest: RefCell::default(), logged_at: Cell::default(), unlogged: Cell::new(0) }
    }

    pub(super) fn note(&self, call: &'static str, error: &Error) {
        let error = describe(error);
        self.latest.replace(Some(error.clone()));
        self.unlogged.update(|failures| failures + 1);
        if self.logged_at.get().is_none_or(|at| at.elapsed() >= QUIET) {
            self.logged_at.set(Some(Instant::now()));
            let failures = self.unlogged.take();
            self.log.emit(move || tracing::warn!(call, failures, error, "retrying a store call"));
        }
    }

    pub(super) fn latest(&self) -> Option<String> {
        self.latest.borrow().clone()
    }
}
