use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::cause::StopCause;
use super::machine::StopMachine;
use super::phase::Phase;
use crate::id::JobId;

/// What a stop did. Its `Display` form is a few lines for people. Clones are cheap.
#[derive(Clone, Debug)]
pub struct StopReport {
    pub(crate) machine: StopMachine,
    pub(crate) jobs: Arc<[JobReport]>,
    pub(crate) services: Arc<[ServiceReport]>,
    pub(crate) unflushed: Arc<[Unflushed]>,
}

/// A store that was not flushed before the exit.
#[derive(Debug)]
pub(crate) struct Unflushed {
    pub(crate) why: String,
    /// False if the flush falls to another process that is using the store.
    pub(crate) failed: bool,
}

/// What became of one job that a worker held during the stop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobReport {
    pub(crate) id: JobId,
    pub(crate) kind: String,
    pub(crate) fate: Fate,
    pub(crate) saved: bool,
}

/// How a run ended, as its worker saw it. An [at-most-once](crate::JobOptions::at_most_once) job
/// fails where another would go back to the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fate {
    /// Its handler returned `Ok`.
    Completed,
    /// It failed or timed out of its own accord, and used an attempt.
    Failed,
    /// Its handler asked to run again later.
    Snoozed,
    /// Its handler came to a [wait](crate::Context::sleep), and the job waits in the store.
    Parked,
    /// It gave way, or its future was dropped. It goes back to the queue for free.
    Interrupted,
    /// It was blocking a thread, which may still be running. It goes back to the queue for free.
    Abandoned,
    /// It was claimed but never started. It goes back to the queue untouched.
    Unstarted,
    /// It was told to end because its job had been [cancelled](crate::Client::cancel).
    Cancelled,
    /// The worker could not decode its arguments. It goes back for free, for a worker that can.
    Undecodable,
}

impl Fate {
    /// Its lower-case name, as in reports and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Snoozed => "snoozed",
            Self::Parked => "parked",
            Self::Interrupted => "interrupted",
            Self::Abandoned => "abandoned",
            Self::Unstarted => "unstarted",
            Self::Cancelled => "cancelled",
            Self::Undecodable => "undecodable",
        }
    }
}

/// How one service stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceReport {
    pub(crate) name: String,
    pub(crate) error: Option<String>,
    /// The error came from `start` or `run`, not from `close`.
    pub(crate) failed: bool,
    pub(crate) overran: bool,
}

impl StopReport {
    /// What began the stop.
    pub fn cause(&self) -> &StopCause {
        self.machine.cause().unwrap_or(&StopCause::Requested)
    }

    /// How long the whole stop took.
    pub fn elapsed(&self) -> Duration {
        [Phase::Draining, Phase::Cancelling, Phase::Closing].map(|p| self.time_in(p)).iter().sum()
    }

    /// How long one phase took.
    pub fn time_in(&self, phase: Phase) -> Duration {
        self.machine.time_in(phase)
    }

    /// Every job that was held when the stop began or was claimed after that, by id.
    pub fn jobs(&self) -> &[JobReport] {
        &self.jobs
    }

    /// The ids of the jobs with this fate.
    pub fn ids(&self, fate: Fate) -> Vec<JobId> {
        self.jobs.iter().filter(|job| job.fate == fate).map(JobReport::id).collect()
    }

    /// The ids of the jobs whose fate the store has not confirmed. See [`JobReport::is_saved`].
    pub fn unsaved(&self) -> Vec<JobId> {
        self.jobs.iter().filter(|job| !job.saved).map(JobReport::id).collect()
    }

    /// The services whose start had begun, in order.
    pub fn services(&self) -> &[ServiceReport] {
        &self.services
    }

    /// Why `run_and_exit` could not flush a store, for each one. No job is lost, but a SQLite file is
    /// then not the whole store without its WAL.
    ///
    /// That makes the stop unclean, unless the flush falls to another process that is using the
    /// store. With the other ways to run this is empty, since the flush comes when the process exits.
    pub fn unflushed(&self) -> Vec<&str> {
        self.unflushed.iter().map(|store| store.why.as_str()).collect()
    }

    /// Whether everything was saved, and no service or flush failed or overran. Jobs that went back
    /// to the queue do not make a stop unclean.
    pub fn is_clean(&self) -> bool {
        self.exit_code() == 0
    }

    /// The status that `run_and_exit` ends the process with:
    ///
    /// - 0: the stop [is clean](Self::is_clean).
    /// - 1: a service failed to start or to run, or a worker that was to
    ///   [stop when done](crate::WorkerBuilder::stop_when_done) left work undone.
    /// - 75 (`EX_TEMPFAIL`): something was not saved, a service overran or failed to close, or a
    ///   [flush](Self::unflushed) failed.
    pub fn exit_code(&self) -> u8 {
        let any = |fault: fn(&ServiceReport) -> bool| self.services.iter().any(fault);
        if any(|service| service.failed) {
            1
        } else if any(|s| s.overran || s.error.is_some())
            || !self.unsaved().is_empty()
            || self.unflushed.iter().any(|store| store.failed)
        {
            75
        } else {
            0
        }
    }
}

impl JobReport {
    /// The job's id.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Its kind.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// How its run ended.
    pub fn fate(&self) -> Fate {
        self.fate
    }

    /// Whether the store confirmed that. If not, the job is not lost: unless the write arrived
    /// after all, another worker runs it again once the lease has ended.
    pub fn is_saved(&self) -> bool {
        self.saved
    }
}

impl ServiceReport {
    /// The service's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its first error or panic.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Whether it was still running when the stop began closing, or used up its time to close.
    pub fn overran(&self) -> bool {
        self.overran
    }
}

impl fmt::Display for StopReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = |phase| self.time_in(phase).as_secs_f64();
        write!(
            f,
            "stopped by {} in {:.3} s (draining {:.3}, cancelling {:.3}, closing {:.3})",
            self.cause(),
            self.elapsed().as_secs_f64(),
            seconds(Phase::Draining),
            seconds(Phase::Cancelling),
            seconds(Phase::Closing),
        )?;
        for fate in self.jobs.iter().map(JobReport::fate).collect::<BTreeSet<_>>() {
            // Most jobs have attempts left, so "failed" alone would say too much.
            let title = if fate == Fate::Failed { "failed an attempt" } else { fate.as_str() };
            list(f, title, self.jobs.iter().filter(|job| job.fate == fate))?;
        }
        list(f, "not saved", self.jobs.iter().filter(|job| !job.saved))?;
        for ServiceReport { name, error, overran, .. } in self.services.iter() {
            if *overran {
                write!(f, "\n  service {name:?} overran")?;
            }
            if let Some(error) = error {
                write!(f, "\n  service {name:?} failed: {error}")?;
            }
        }
        self.unflushed().iter().try_for_each(|why| write!(f, "\n  not flushed: {why}"))
    }
}

fn list<'a>(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    jobs: impl Iterator<Item = &'a JobReport> + Clone,
) -> fmt::Result {
    const NAMED: usize = 3;
    let count = jobs.clone().count();
    if count == 0 {
        return Ok(());
    }
    let names: Vec<_> = jobs.take(NAMED).map(|job| format!("{} {}", job.kind, job.id)).collect();
    let more = if count > NAMED { ", ..." } else { "" };
    write!(f, "\n  {count} {title}: {}{more}", names.join(", "))
}
