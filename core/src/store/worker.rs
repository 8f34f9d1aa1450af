use std::time::Duration;

use bon::Builder;

use super::job::Claim;
use crate::id::{JobId, WorkerId};
use crate::time::{FOREVER, UnixMs};

/// A worker that is joining the store.
#[derive(Clone, Debug, PartialEq, Builder)]
#[builder(on(String, into))]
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
    /// What else core tells people about it, as JSON.
    #[builder(default = "{}")]
    pub details: String,
}

/// A worker's live record.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredWorker {
    /// What it joined with, and its latest details. The lease is in whole milliseconds.
    pub info: WorkerInfo,
    /// When it joined.
    pub joined_at: UnixMs,
    /// When its lease was last renewed.
    pub renewed_at: UnixMs,
    /// The highest phase of its heartbeats.
    pub phase: u8,
    /// How many jobs it holds.
    pub jobs: u64,
    /// What it has been asked to do.
    pub requests: Requests,
}

/// What a worker can be [asked](super::AdminStore::request) to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// To begin its stop.
    Stop,
    /// To be gone by this time.
    StopAt(UnixMs),
    /// To claim nothing, or to claim again.
    Quiet(bool),
}

impl Request {
    /// Whether it is a stop, the time to be gone by, and whether to be quiet.
    pub fn parts(self) -> (bool, Option<UnixMs>, Option<bool>) {
        match self {
            Self::Stop => (true, None, None),
            Self::StopAt(time) => (false, Some(time), None),
            Self::Quiet(quiet) => (false, None, Some(quiet)),
        }
    }
}

/// What all the [`Request`]s to one worker come to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    /// Whether there has been a [`Request::Stop`].
    pub stop: bool,
    /// The earliest time of any [`Request::StopAt`].
    pub stop_at: Option<UnixMs>,
    /// What the latest [`Request::Quiet`] said.
    pub quiet: bool,
    /// How many of those there have been. The worker acts on each new one, since its own program can make it quiet too.
    pub quiet_requests: i64,
}

/// The store's answer to a heartbeat.
#[derive(Clone, Debug, PartialEq)]
pub struct Heartbeat {
    /// Whether the record is live, and so whether the lease was renewed.
    pub live: bool,
    /// The store's present time.
    pub now: UnixMs,
    /// The jobs that a live worker holds and whose cancel was requested: all, or any 1,000 of them.
    pub cancelled: Vec<JobId>,
    /// What a live worker has been asked to do.
    pub requests: Requests,
    /// The earliest `next_at` of any schedule.
    pub next_tick: Option<UnixMs>,
}

/// A job held by a worker that is gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Orphan {
    /// The hold on the job.
    pub claim: Claim,
    /// The worker's [name](WorkerInfo::name).
    pub worker_name: String,
    /// Whether the worker had begun to stop.
    pub stopping: bool,
    /// When the worker's lease was last renewed.
    pub renewed_at: UnixMs,
    /// The worker's lease.
    pub lease: Duration,
}

/// Which workers a [rescue](super::WorkerStore::rescue) takes for dead.
#[derive(Clone, Debug, PartialEq)]
pub struct Expired {
    /// Their leases ended before this time.
    pub before: UnixMs,
    /// Their leases are no longer than this. A worker with a longer one needs more time to come back
    /// after an outage.
    pub longest_lease: Duration,
    /// Up to 1,000 more, whatever their leases, since core has proof of their deaths. They may be of other stores.
    pub dead: Vec<WorkerId>,
}

impl Expired {
    /// Every worker whose lease ended before `time`.
    pub fn before(time: UnixMs) -> Self {
        Self { before: time, longest_lease: FOREVER, dead: Vec::new() }
    }

    /// Only these workers.
    pub fn only(dead: Vec<WorkerId>) -> Self {
        Self { before: 0, longest_lease: Duration::ZERO, dead }
    }
}

/// Where a worker and the store [disagree](super::WorkerStore::audit), as they stood at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Audit {
    /// The believed jobs that are not running on the worker, in any order.
    pub missing: Vec<JobId>,
    /// Up to 100 of the other jobs that are, in any order.
    pub unknown: Vec<Claim>,
}
