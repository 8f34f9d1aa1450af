use std::fmt;
use std::str::FromStr;

use crate::Error;

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum JobState {
    /// Waiting for its start time, a retry or the end of a snooze.
    Scheduled,
    /// Waiting for a worker.
    Ready,
    /// Held by a worker.
    Running,
    /// Its handler returned `Ok`. Final.
    Completed,
    /// Out of attempts, over its crash limit, or failed permanently. Final.
    Failed,
}

impl JobState {
    const ALL: [Self; 5] =
        [Self::Scheduled, Self::Ready, Self::Running, Self::Completed, Self::Failed];

    /// The state's lower-case name, as it is stored and printed.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Scheduled => "scheduled",
            Self::Ready => "ready",
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
        }
    }

    /// Whether the job has ended for good.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for JobState {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|state| state.as_str() == text);
        found.ok_or_else(|| Error::Invalid(format!("{text:?} is not a job state")))
    }
}
