//! The phases of a stop, their limits, and the account that a stop gives of itself.

mod machine;
mod policy;
mod report;
mod state;

use std::fmt;

pub(crate) use self::machine::{Event, StopMachine};
pub use self::policy::StopPolicy;
pub(crate) use self::report::Unflushed;
pub use self::report::{Fate, JobReport, ServiceReport, StopReport};
pub(crate) use self::state::StopState;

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

/// A request to stop from the operating system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// SIGINT; on Windows, Ctrl-C or Ctrl-Break.
    Interrupt,
    /// SIGTERM; on Windows, the console closing or the system shutting down.
    Terminate,
}

/// What began a stop.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopCause {
    /// A call to stop, or the trigger of `run_until`.
    Requested,
    /// A signal.
    Signal(Signal),
    /// The service of this name returned.
    ServiceEnded(String),
    /// The service of this name failed.
    ServiceFailed(String),
    /// A call to [`Client::stop_worker`](crate::Client::stop_worker).
    Remote,
    /// A worker that was to [stop when done](crate::WorkerBuilder::stop_when_done) found no unfinished job.
    Done,
    /// The handle, or the future that held it, was dropped.
    HandleDropped,
    /// The application's runtime was dropped.
    RuntimeDropped,
}

impl fmt::Display for StopCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Requested => f.write_str("a request"),
            Self::Signal(Signal::Interrupt) => f.write_str("SIGINT"),
            Self::Signal(Signal::Terminate) => f.write_str("SIGTERM"),
            Self::ServiceEnded(name) => write!(f, "the end of service {name:?}"),
            Self::ServiceFailed(name) => write!(f, "the failure of service {name:?}"),
            Self::Remote => f.write_str("a request through the store"),
            Self::Done => f.write_str("the end of its work"),
            Self::HandleDropped => f.write_str("its handle being dropped"),
            Self::RuntimeDropped => f.write_str("its runtime being dropped"),
        }
    }
}
