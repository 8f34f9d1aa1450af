use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::id::JobId;

/// Whether a batch succeeded. It has not until its worker says so, however early the stop comes.
#[derive(Clone, Debug, Default)]
pub(super) struct Verdict {
    fault: Arc<OnceLock<Option<String>>>,
    /// The last job that the worker failed for good, which may be pruned before the batch ends.
    last_failure: Arc<Mutex<Option<JobId>>>,
}

impl Verdict {
    pub(super) fn give(&self, fault: Option<String>) {
        self.fault.get_or_init(|| fault);
    }

    pub(super) fn is_given(&self) -> bool {
        self.fault.get().is_some()
    }

    pub(super) fn fault(&self) -> Option<&str> {
        let early = "stopped before its queues were done; run it again to go on";
        self.fault.get().map_or(Some(early), Option::as_deref)
    }

    pub(super) fn note_failure(&self, job: JobId) {
        *self.last_failure.lock() = Some(job);
    }

    pub(super) fn last_failure(&self) -> Option<JobId> {
        *self.last_failure.lock()
    }
}
