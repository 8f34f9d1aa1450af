//! What the soak's processes send to each other, store and log.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use winddown_core::JobId;

use super::clock::Time;
use super::plan::{LEASE, LONG_LEASE};
use super::script::{Flow, Part, Place, Point};
use super::tenant::Tenant;

/// The first line of a worker's standard input. Each later one is an order.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub(super) number: usize,
    pub(super) url: String,
    pub(super) log: PathBuf,
    pub(super) setup: Setup,
}

/// What differs between workers.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Setup {
    /// Whether it will have no fault of its own, apart from a link that is always narrow.
    pub(super) spared: bool,
    pub(super) bulky_slots: usize,
    /// The bytes a second that its link carries from the start, if that is narrow.
    pub(super) narrow: Option<u64>,
    /// What it registers the schedule with.
    pub(super) catch_up: u16,
}

impl Setup {
    pub(super) fn usual() -> Self {
        Self { spared: false, bulky_slots: 1, narrow: None, catch_up: 1000 }
    }

    pub(super) fn spared() -> Self {
        Self { spared: true, ..Self::usual() }
    }

    pub(super) fn lease(self) -> Duration {
        if self.spared { LONG_LEASE } else { LEASE }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Task {
    /// Tells a job from its double. The children and follow-ups of a flow have the flow's.
    pub(super) number: usize,
    pub(super) behaviour: Behaviour,
    /// How long a run, or each of its steps, takes.
    pub(super) millis: u64,
    pub(super) not_before: Time,
    pub(super) uses: Uses,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Behaviour {
    Quick,
    /// Returns an error of its own once it is cancelled.
    Slow,
    /// Gives way as soon as a stop begins.
    Polite,
    IgnoresCancellation,
    BlocksOwnThread,
    BlocksInPlace,
    FailsTwice,
    AlwaysFails,
    FailsPermanently,
    TimesOut,
    Snoozes,
    Steps,
    /// Is like a slow job, with long arguments.
    Large,
    OpensFile,
    StartsChild,
    /// Returns an output that the store rejects.
    Rejected,
    /// Holds its tenant in its first run.
    Holds,
    /// Snoozes until it is too late.
    Lingers,
    /// Enqueues a child.
    Enqueues,
    Flow(Flow),
    /// Is a child of a flow.
    Child(Place, Part),
    /// Follows a flow, or the child that it has at this place.
    FollowUp(Option<Place>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Output {
    Run(RunId),
    Rejected(String),
}

/// The features that a job uses, apart from its queue and its parents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Uses {
    pub(super) unique: Option<u8>,
    pub(super) key: Option<u8>,
    pub(super) run_anyway: bool,
    pub(super) periodic: bool,
    pub(super) tenant: Option<Tenant>,
    /// Whether it comes from another job, and inherits its tenant. It has no number of its own.
    pub(super) child: bool,
    pub(super) start_by: Option<Time>,
}

/// A worker's id, and the number of one of its exchanges.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ExchangeId(pub(super) String, pub(super) i64);

/// A process's number, and a run's number within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct RunId(pub(super) usize, pub(super) u64);

/// How a run ended, as its handler saw it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Outcome {
    Completed,
    /// It failed of its own accord.
    Failed,
    Snoozed,
    Held,
    /// It returned an error because it was told to end, or because a save was refused.
    GaveWay,
    /// It returned the error of a process that has no descriptor left.
    Short,
    Dropped,
}

/// What a flow is sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Message {
    /// The flow's number.
    pub(super) flow: usize,
    pub(super) stage: usize,
    pub(super) index: u8,
}

/// What a run notes on its way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Fact {
    /// The work of a step has begun, or the run is about to ask for a wait.
    Began(Point),
    Gave(Point, Value),
    Follows(Failure),
}

/// The result of a step or a wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Value {
    /// The run that did it.
    Step(RunId),
    Slept,
    Message(Option<Message>),
    Children(Vec<ChildEnd>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum ChildEnd {
    Output(Output),
    /// The child, and the name of its state.
    Error(JobId, String),
}

/// What a follow-up is told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Failure {
    pub(super) job: JobId,
    pub(super) state: String,
    /// Their results as JSON, by name.
    pub(super) steps: BTreeMap<String, String>,
}

/// A stop's report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) exit_code: i32,
    pub(super) jobs: Vec<Reported>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reported {
    pub(super) job: JobId,
    /// The name of a [`Fate`](winddown_core::Fate).
    pub(super) fate: String,
    pub(super) saved: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Event {
    /// The handlers' runtime is moving.
    Tick,
    Start {
        run: RunId,
        job: JobId,
        task: Task,
    },
    /// The store acknowledged a step that the run had finished at `sent`.
    Saved {
        run: RunId,
        step: usize,
        sent: Time,
    },
    Note {
        run: RunId,
        fact: Fact,
    },
    End {
        run: RunId,
        outcome: Outcome,
    },
    /// An exchange that asks for tenants' jobs is about to be sent.
    Asking(ExchangeId),
    /// These are the tenants' jobs in its reply.
    Claimed {
        by: ExchangeId,
        jobs: Vec<JobId>,
    },
    /// A job that was claimed by this exchange is about to be put back, by any worker.
    Returning {
        job: JobId,
        by: ExchangeId,
    },
    /// A hold is about to be sent.
    Holding,
    /// The store acknowledged a hold.
    Held {
        sent: Time,
    },
    Stopping,
    Report(Report),
}
