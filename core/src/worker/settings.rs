use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::handler::Handler;
use super::verdict::Verdict;
use crate::client::Details;
use crate::id::WorkerId;
use crate::job::{Retention, RunPolicy, StoredOptions};
use crate::log::Log;
use crate::run::RetryPolicy;
use crate::store::{Claim, WorkerInfo};

/// A worker's checked settings.
#[derive(Debug)]
pub(super) struct Settings {
    pub(super) details: Details,
    pub(super) retry_policy: Option<RetryPolicy>,
    pub(super) handlers: BTreeMap<String, Handler>,
    /// Each queue's concurrency.
    pub(super) queues: BTreeMap<String, usize>,
    pub(super) lease: Duration,
    pub(super) keep_running: bool,
    pub(super) lock_folder: Option<PathBuf>,
    /// Set if it is to stop when done.
    pub(super) verdict: Option<Verdict>,
    pub(super) poll_interval: Duration,
    pub(super) retention: Retention,
}

impl Settings {
    pub(super) fn name(&self) -> String {
        format!("{}:{}", self.details.host, self.details.pid)
    }

    /// The worker's record, under a new id.
    pub(super) fn info(&self) -> WorkerInfo {
        WorkerInfo {
            id: WorkerId::generate(),
            name: self.name(),
            lease: self.lease,
            details: serde_json::json!(self.details).to_string(),
            queues: self.queues.keys().cloned().collect(),
            kinds: self.handlers.keys().cloned().collect(),
        }
    }

    /// Warns of each kind whose jobs, unless they are enqueued elsewhere, this worker will never see.
    pub(super) fn warn_of_unworked_queues(&self, log: &Log) {
        for (kind, handler) in self.handlers.iter().filter(|(_, handler)| handler.typed) {
            let (kind, queue) = (kind.clone(), handler.options.queue_name().to_owned());
            if !self.queues.contains_key(&queue) {
                log.emit(move || {
                    tracing::warn!(
                        kind,
                        queue,
                        "this worker does not work the kind's own queue; name it with queue()"
                    );
                });
            }
        }
    }

    /// The job's stored options, filled in from its kind's.
    pub(super) fn options(&self, claim: &Claim) -> serde_json::Result<StoredOptions> {
        let mut stored = StoredOptions::decode(claim.options.as_deref())?;
        if let Some(handler) = self.handlers.get(&claim.kind) {
            stored.policy = stored.policy.or(handler.options.stored.policy);
        }
        Ok(stored)
    }

    /// For an orphan. If its options cannot be read, its next claim fails it.
    pub(super) fn policy(&self, claim: &Claim) -> RunPolicy {
        self.options(claim).unwrap_or_default().policy
    }
}
