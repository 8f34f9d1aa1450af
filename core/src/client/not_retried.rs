//! Why a retry returned `false`.

use std::fmt::{self, Display};
use std::time::SystemTime;

use super::record::JobRecord;
use crate::id::JobId;
use crate::state::{CancelCause, JobState};

impl JobRecord {
    /// Says why a [retry](crate::Client::retry) of this job has returned `false`. `now` is the [store's](crate::Client::now).
    pub fn why_not_retried(&self, now: SystemTime) -> NotRetried {
        match self.cancel_cause() {
            _ if !JobState::UNDONE.contains(&self.state()) => NotRetried::State(self.state()),
            Some(CancelCause::Replaced(job)) => NotRetried::Replaced(job),
            _ if self.start_by().is_some_and(|time| time <= now) => NotRetried::TooLate,
            _ if self.damage().is_some() => NotRetried::Damaged,
            _ if self.parents().is_empty() => NotRetried::UniqueKey,
            _ => NotRetried::Parent,
        }
    }
}

/// [Why](JobRecord::why_not_retried) a job was not retried. It displays as plain words, whose wording may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NotRetried {
    /// It is in this state, which is neither failed nor cancelled.
    State(JobState),
    /// This job has taken its place.
    Replaced(JobId),
    /// Its time to start by has passed.
    TooLate,
    /// It cannot be read whole.
    Damaged,
    /// A parent would cancel it, or else another job holds its unique key. Its record cannot tell which.
    Parent,
    /// Another job holds its unique key.
    UniqueKey,
}

impl NotRetried {
    /// Whether the record alone rules a retry out. The other reasons are only what is left to explain one that was tried.
    pub fn is_certain(self) -> bool {
        matches!(self, Self::State(_) | Self::Replaced(_) | Self::TooLate)
    }
}

impl Display for NotRetried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::State(state) => {
                write!(f, "it is {state}, and only a failed or cancelled job can be retried")
            }
            Self::Replaced(job) => write!(f, "it was replaced by job {job}, which has its work"),
            Self::TooLate => f.write_str("its time to start by has passed; enqueue a new job"),
            Self::Damaged => {
                f.write_str("it is damaged; run `winddown check --mend` first, or delete it")
            }
            Self::Parent => {
                f.write_str("it has a parent to retry first, or another job holds its unique key")
            }
            Self::UniqueKey => {
                f.write_str("another job holds its unique key; wait for that one, or cancel it")
            }
        }
    }
}
