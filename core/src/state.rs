use std::fmt;

use crate::id::JobId;

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum JobState {
    /// Held back by other jobs: its parents, or those ahead of it under its key.
    Waiting,
    /// Before its start time, a retry or the end of a snooze; or [parked](crate::Context::sleep) in a wait.
    Scheduled,
    /// Free for a worker to claim.
    Ready,
    /// Held by a worker.
    Running,
    /// Its handler returned `Ok`. Final.
    Completed,
    /// Out of attempts, over its crash limit, or failed permanently. Final.
    Failed,
    /// Called off before it completed. Final.
    Cancelled,
}

impl JobState {
    /// The final states other than completed.
    pub(crate) const UNDONE: [Self; 2] = [Self::Failed, Self::Cancelled];

    /// Every state, in the order of a job's life.
    pub const ALL: &[Self] = &[
        Self::Waiting,
        Self::Scheduled,
        Self::Ready,
        Self::Running,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
    ];

    /// The state's lower-case name, as it is stored and printed.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Scheduled => "scheduled",
            Self::Ready => "ready",
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether the job has ended for good.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What holds a [waiting](JobState::Waiting) job back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitingFor {
    /// A parent that has not ended.
    Parents,
    /// The jobs ahead of it under its key.
    Key,
}

/// Why a job was [cancelled](JobState::Cancelled).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CancelCause {
    /// Someone asked for it.
    Requested,
    /// This job with the same unique key took its place. It is the newer one, unless the cancelled
    /// job is a duplicate that the SQLite store could not remove.
    Replaced(JobId),
    /// This parent failed, was cancelled or was deleted.
    Parent(JobId),
    /// Its [time to start by](crate::JobOptions::start_by) had passed.
    TooLate,
    /// It was a [child](crate::Context::child) of this job, which ended first.
    Caller(JobId),
}

impl fmt::Display for CancelCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Requested => f.write_str("cancelled on request"),
            Self::Replaced(job) => write!(f, "replaced by job {job}"),
            Self::Parent(job) => write!(f, "its parent {job} did not complete"),
            Self::TooLate => f.write_str("its time to start by had passed"),
            Self::Caller(job) => write!(f, "its caller {job} ended first"),
        }
    }
}
