use std::fmt;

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
    /// The time to be [gone by](crate::Stopper::stop_at) drew near.
    KnownEnd,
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
            Self::KnownEnd => f.write_str("the time that it was to be gone by"),
            Self::Done => f.write_str("the end of its work"),
            Self::HandleDropped => f.write_str("its handle being dropped"),
            Self::RuntimeDropped => f.write_str("its runtime being dropped"),
        }
    }
}
