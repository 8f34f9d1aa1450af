use std::fmt;

/// Where a supervisor or worker is in its life. Phases only move forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Services are starting, in order.
    Starting,
    /// All have started.
    Running,
    /// The stop has begun: nothing new starts, and running work may finish.
    Draining,
    /// Running work has been told to end.
    Cancelling,
    /// What is left is dropped, jobs go back to the queue, and services close in reverse order.
    Closing,
    /// The report is ready.
    Stopped,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Draining => "draining",
            Self::Cancelling => "cancelling",
            Self::Closing => "closing",
            Self::Stopped => "stopped",
        })
    }
}
