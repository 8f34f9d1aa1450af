use std::collections::BTreeMap;
use std::time::Duration;

use super::handler::Handler;
use crate::job::RunPolicy;
use crate::log::Log;
use crate::run::Retention;
use crate::store::{Claim, WorkerId, WorkerInfo};
use crate::text::clean;

/// A worker's checked settings.
#[derive(Debug)]
pub(super) struct Settings {
    pub(super) name: String,
    pub(super) handlers: BTreeMap<String, Handler>,
    /// Each queue's concurrency.
    pub(super) queues: BTreeMap<String, usize>,
    pub(super) lease: Duration,
    pub(super) keep_running: bool,
    pub(super) poll_interval: Duration,
    pub(super) retention: Retention,
}

impl Settings {
    /// The worker's record, under a new id.
    pub(super) fn info(&self) -> WorkerInfo {
        WorkerInfo {
            id: WorkerId::generate(),
            name: self.name.clone(),
            lease: self.lease,
            details: "{}".to_owned(),
            queues: self.queues.keys().cloned().collect(),
            kinds: self.handlers.keys().cloned().collect(),
        }
    }

    /// The job's stored options, filled in from its kind's.
    pub(super) fn policy(&self, claim: &Claim, log: &Log) -> RunPolicy {
        let stored = RunPolicy::decode(claim.options.as_deref()).unwrap_or_else(|error| {
            let (id, error) = (claim.job, clean(error));
            log.emit(move || tracing::warn!(%id, error, "ignoring a job's unreadable options"));
            RunPolicy::default()
        });
        self.handlers.get(&claim.kind).map_or(stored, |handler| stored.or(handler.options.policy))
    }
}
