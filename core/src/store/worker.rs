use std::time::Duration;

use bon::Builder;

use super::{Claim, UnixMs, WorkerId};

/// A worker that is joining the store.
#[derive(Clone, Debug, PartialEq, Builder)]
#[builder(on(String, into))]
#[non_exhaustive]
pub struct WorkerInfo {
    /// Its id, never used before.
    pub id: WorkerId,
    /// Its host and process id, for people.
    pub name: String,
    /// How long the join and each heartbeat keep it from being rescued.
    pub lease: Duration,
    /// The queues that it works; at least one.
    pub queues: Vec<String>,
    /// The kinds that it has handlers for; at least one. It claims no others.
    pub kinds: Vec<String>,
}

/// The store's answer to a heartbeat.
#[derive(Clone, Debug, PartialEq, Builder)]
#[non_exhaustive]
pub struct Heartbeat {
    /// Whether the record is live, and so whether the lease was renewed.
    pub live: bool,
    /// The store's present time.
    pub now: UnixMs,
}

/// A job held by a worker that is gone.
#[derive(Clone, Debug, PartialEq, Builder)]
#[non_exhaustive]
pub struct Orphan {
    /// The hold on the job.
    pub claim: Claim,
    /// The worker's [name](WorkerInfo::name).
    pub worker_name: String,
    /// Whether the worker had begun to stop.
    pub stopping: bool,
}
