use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::client::Client;
use crate::error::Result;
use crate::id::JobId;

/// One real failure among them is enough.
const MOST_UNCHECKED: usize = 100;

/// Whether a worker that stops when done has succeeded. It has not until it says so, however early
/// the stop comes.
#[derive(Clone, Debug, Default)]
pub(super) struct Verdict {
    fault: Arc<OnceLock<Option<String>>>,
    failures: Arc<Mutex<Failures>>,
}

/// The jobs that the worker has failed for good, which may be pruned before it is done.
#[derive(Debug, Default)]
struct Failures {
    /// Oldest first. The store has ended any of these that was replaced as cancelled instead.
    unchecked: Vec<JobId>,
    last: Option<JobId>,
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
        let unchecked = &mut self.failures.lock().unchecked;
        if unchecked.len() < MOST_UNCHECKED {
            unchecked.push(job);
        }
    }

    /// Asks the store about the failures that were noted since the last call.
    pub(super) async fn last_failure(&self, client: &Client) -> Result<Option<JobId>> {
        let (unchecked, mut last) = {
            let failures = self.failures.lock();
            (failures.unchecked.clone(), failures.last)
        };
        for &id in unchecked.iter().rev() {
            if !client.job(id).await?.is_some_and(|job| job.is_replaced()) {
                last = Some(id);
                break;
            }
        }
        let mut failures = self.failures.lock();
        failures.unchecked.retain(|id| !unchecked.contains(id));
        failures.last = last;
        Ok(last)
    }
}
