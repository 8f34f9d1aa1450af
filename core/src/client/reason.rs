//! The answers of [`Client::why`](crate::Client::why), and their words.

use std::fmt::{self, Display};
use std::time::{Duration, SystemTime};

use crate::id::JobId;
use crate::job::Rate;
use crate::state::JobState;

/// The most jobs that one reason names.
pub(super) const NAMED: usize = 10;

/// One reason why a job is not running, or why a queue is not moving.
///
/// It displays as one line of plain words, whose wording may change. That line quotes names and
/// errors from the store, so escape it as you would a job's data. A reason names at most ten jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The job has ended for good.
    #[non_exhaustive]
    Final {
        /// How.
        state: JobState,
        /// Its last error, or why it was cancelled.
        cause: Option<String>,
    },
    /// The job is running.
    #[non_exhaustive]
    Running {
        /// Its worker's host and process id.
        worker: String,
    },
    /// A worker whose lease has ended still holds jobs.
    #[non_exhaustive]
    AwaitingRescue {
        /// The worker's host and process id, if its record is still listed.
        worker: Option<String>,
    },
    /// The job waits for its parents.
    #[non_exhaustive]
    Parents {
        /// Those found unfinished.
        jobs: Vec<JobId>,
        /// How many parents it has in all.
        total: usize,
    },
    /// The job waits for a parent that is not stored. If that was deleted, a worker will soon
    /// unblock the job. Otherwise it is damage, which a [check](crate::Client::check) finds.
    #[non_exhaustive]
    ParentGone {
        /// The parent.
        parent: JobId,
    },
    /// The job waits in the line of its key.
    #[non_exhaustive]
    KeyLimit {
        /// The key.
        key: String,
        /// Its limit.
        limit: u32,
        /// The jobs found in progress under it.
        jobs: Vec<JobId>,
    },
    /// The job's start time, or the end of its snooze, has not come.
    #[non_exhaustive]
    Delay {
        /// When it does, by the store's clock.
        until: SystemTime,
        /// How long that is from now.
        left: Duration,
    },
    /// The job's last attempt failed, and the next is not yet due.
    #[non_exhaustive]
    Backoff {
        /// When it is, by the store's clock.
        until: SystemTime,
        /// How long that is from now.
        left: Duration,
        /// The attempt that failed.
        attempt: u32,
        /// Its error.
        error: Option<String>,
    },
    /// The queue is paused.
    #[non_exhaustive]
    Paused {
        /// Its name.
        queue: String,
    },
    /// The queue runs as many jobs as its concurrency limit allows.
    #[non_exhaustive]
    ConcurrencyLimit {
        /// The limit.
        limit: u32,
        /// The jobs that are running.
        jobs: Vec<JobId>,
    },
    /// The queue has ready jobs and a rate limit, which may be what holds them.
    #[non_exhaustive]
    RateLimit {
        /// The limit.
        rate: Rate,
    },
    /// A tenant is paused in the queue.
    #[non_exhaustive]
    TenantPaused {
        /// Its name, or `None` for the jobs with no tenant.
        tenant: Option<String>,
    },
    /// A tenant is held in the queue.
    #[non_exhaustive]
    TenantHeld {
        /// Its name, or `None` for the jobs with no tenant.
        tenant: Option<String>,
        /// When the hold ends, by the store's clock.
        until: SystemTime,
        /// How long that is from now.
        left: Duration,
    },
    /// A tenant runs as many jobs as its concurrency limit allows.
    #[non_exhaustive]
    TenantConcurrencyLimit {
        /// Its name, or `None` for the jobs with no tenant.
        tenant: Option<String>,
        /// The limit.
        limit: u32,
        /// The jobs found running.
        jobs: Vec<JobId>,
    },
    /// A tenant has a backlog and a rate limit, which may be what holds it.
    #[non_exhaustive]
    TenantRateLimit {
        /// Its name, or `None` for the jobs with no tenant.
        tenant: Option<String>,
        /// The limit.
        rate: Rate,
    },
    /// No live worker works the queue, or none that does has a handler for the kind.
    #[non_exhaustive]
    NoWorker {
        /// The queue.
        queue: String,
        /// The kind, if the queue has workers for others.
        kind: Option<String>,
    },
    /// Every worker that could run it is stopping.
    #[non_exhaustive]
    WorkersStopping {
        /// The kind that they could run.
        kind: String,
    },
    /// Every worker that could run it has no free slot in the queue.
    #[non_exhaustive]
    WorkersBusy {
        /// The kind that they could run.
        kind: String,
        /// How many slots they have together.
        slots: usize,
    },
    /// The queue has no ready job.
    #[non_exhaustive]
    NothingReady {
        /// The waiting and scheduled jobs found in it, each of which has reasons of its own.
        jobs: Vec<JobId>,
    },
    /// The job cannot be read whole.
    #[non_exhaustive]
    Damaged {
        /// What is wrong.
        problem: String,
    },
    /// A worker that holds the job, or could run it, is not claiming or saving as usual.
    #[non_exhaustive]
    WorkerTrouble {
        /// Its host and process id.
        worker: String,
        /// Its [trouble](crate::WorkerRecord::trouble).
        trouble: String,
    },
    /// Nothing was found, but there were too many jobs to look at them all.
    Unknown,
    /// Nothing was found that keeps a ready job from running.
    InLine,
}

impl Reason {
    /// The variant's name in snake case, for scripts. It never changes.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Final { .. } => "final",
            Self::Running { .. } => "running",
            Self::AwaitingRescue { .. } => "awaiting_rescue",
            Self::Parents { .. } => "parents",
            Self::ParentGone { .. } => "parent_gone",
            Self::KeyLimit { .. } => "key_limit",
            Self::Delay { .. } => "delay",
            Self::Backoff { .. } => "backoff",
            Self::Paused { .. } => "paused",
            Self::ConcurrencyLimit { .. } => "concurrency_limit",
            Self::RateLimit { .. } => "rate_limit",
            Self::TenantPaused { .. } => "tenant_paused",
            Self::TenantHeld { .. } => "tenant_held",
            Self::TenantConcurrencyLimit { .. } => "tenant_concurrency_limit",
            Self::TenantRateLimit { .. } => "tenant_rate_limit",
            Self::NoWorker { .. } => "no_worker",
            Self::WorkersStopping { .. } => "workers_stopping",
            Self::WorkersBusy { .. } => "workers_busy",
            Self::NothingReady { .. } => "nothing_ready",
            Self::Damaged { .. } => "damaged",
            Self::WorkerTrouble { .. } => "worker_trouble",
            Self::Unknown => "unknown",
            Self::InLine => "in_line",
        }
    }

    /// The other jobs that it names, which are the ones to look at next.
    pub fn jobs(&self) -> &[JobId] {
        match self {
            Self::Parents { jobs, .. }
            | Self::KeyLimit { jobs, .. }
            | Self::ConcurrencyLimit { jobs, .. }
            | Self::TenantConcurrencyLimit { jobs, .. }
            | Self::NothingReady { jobs } => jobs,
            _ => &[],
        }
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The last line of an error is the one that a program's output ends on.
        let quoting = |error: &Option<String>| {
            let line = error.as_deref().and_then(|error| error.trim_end().lines().last());
            line.map(|line| format!(": {line}")).unwrap_or_default()
        };
        let naming = |lead: &str| {
            let ids: Vec<_> = self.jobs().iter().map(JobId::to_string).collect();
            if ids.is_empty() { String::new() } else { format!("; {lead} {}", ids.join(", ")) }
        };
        match self {
            Self::Final { state, cause } => write!(f, "it has ended as {state}{}", quoting(cause)),
            Self::Running { worker } => write!(f, "it is running now, on worker {worker}"),
            Self::AwaitingRescue { worker } => write!(
                f,
                "{} has died or lost its lease; its jobs come back once a live worker rescues them",
                worker.as_ref().map_or("its worker".to_owned(), |name| format!("worker {name}"))
            ),
            Self::Parents { total: 1, .. } => {
                write!(f, "it waits for its parent{}", naming("not yet ended:"))
            }
            Self::Parents { total, .. } => {
                write!(f, "it waits for its {total} parents{}", naming("not yet ended:"))
            }
            Self::ParentGone { parent } => write!(
                f,
                "its parent {parent} is not stored; after a delete, a running worker soon unblocks \
                 it; if none does, run `winddown check`"
            ),
            Self::KeyLimit { key, limit, .. } => write!(
                f,
                "it waits in line under key {key:?}, which allows {limit} at a time{}",
                naming("held by")
            ),
            Self::Delay { until, left } => write!(f, "it is not due until {}", when(*until, *left)),
            Self::Backoff { until, left, attempt, error } => write!(
                f,
                "it is backing off until {}, since attempt {attempt} failed{}",
                when(*until, *left),
                quoting(error)
            ),
            Self::Paused { queue } => write!(f, "queue {queue:?} is paused"),
            Self::ConcurrencyLimit { limit, .. } => {
                write!(f, "the queue is at its concurrency limit of {limit}{}", naming("held by"))
            }
            Self::RateLimit { rate } => write!(
                f,
                "the queue's rate limit lets only {} start in any {:?}",
                rate.jobs(),
                rate.period()
            ),
            Self::TenantPaused { tenant } => write!(f, "{} is paused", whose(tenant)),
            Self::TenantHeld { tenant, until, left } => {
                write!(f, "{} is held until {}", whose(tenant), when(*until, *left))
            }
            Self::TenantConcurrencyLimit { tenant, limit, .. } => {
                write!(
                    f,
                    "{} is at its concurrency limit of {limit}{}",
                    whose(tenant),
                    naming("running:")
                )
            }
            Self::TenantRateLimit { tenant, rate } => write!(
                f,
                "the rate limit of {} lets only {} start in any {:?}",
                whose(tenant),
                rate.jobs(),
                rate.period()
            ),
            Self::NoWorker { queue, kind: None } => {
                write!(f, "no live worker works queue {queue:?}")
            }
            Self::NoWorker { queue, kind: Some(kind) } => {
                write!(f, "no live worker of queue {queue:?} has a handler for kind {kind:?}")
            }
            Self::WorkersStopping { kind } => {
                write!(f, "every worker that could run kind {kind:?} is stopping")
            }
            Self::WorkersBusy { kind, slots } => write!(
                f,
                "every worker that could run kind {kind:?} is busy, with {slots} of {slots} slots in use"
            ),
            Self::NothingReady { .. } => {
                write!(f, "the queue has no ready job{}", naming("waiting or scheduled:"))
            }
            Self::Damaged { problem } => {
                write!(f, "it is damaged: {problem}; run `winddown check`")
            }
            Self::WorkerTrouble { worker, trouble } => {
                write!(f, "worker {worker} has trouble: {}", trouble.replace('\n', " "))
            }
            Self::Unknown => {
                f.write_str("no reason was found, but the search gave up among too many jobs")
            }
            Self::InLine => f.write_str("nothing holds it up; ready jobs start in order"),
        }
    }
}

fn whose(tenant: &Option<String>) -> String {
    let unnamed = "the group of jobs with no tenant".to_owned();
    tenant.as_ref().map_or(unnamed, |name| format!("tenant {name:?}"))
}

/// Such as `2027-01-02T03:04:05Z (in 1h 2m 3s)`.
fn when(time: SystemTime, left: Duration) -> String {
    let time = jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX);
    let seconds = i64::try_from(left.as_millis().div_ceil(1000)).unwrap_or(i64::MAX);
    format!("{time:.0} (in {:#})", jiff::SignedDuration::from_secs(seconds))
}
