//! The worker, client, supervisor and store contract of winddown, a durable job queue for tokio
//! that stops properly.
//!
//! Applications depend on the `winddown` crate, which re-exports this one beside the backends.
//! A backend depends on this crate and implements [`store::JobStore`].

mod client;
mod error;
mod job;
mod json;
mod log;
mod middleware;
mod periodic;
mod retry;
mod run;
mod stop;
pub mod store;
mod supervisor;
mod text;
mod thread;
mod worker;

pub use async_trait::async_trait;

pub use crate::client::{
    Batch, Client, Counts, Enqueue, Enqueued, Filter, JobRecord, JobSpec, QueueRecord, Reason,
    Retried, ThroughputRecord, WorkerRecord,
};
pub use crate::error::{BoxError, Error, Result};
pub use crate::job::{
    Backoff, CancelCause, Job, JobId, JobOptions, JobState, Rate, RunEnd, RunRecord, Unique,
    WaitingFor, WorkerId,
};
pub use crate::middleware::{Inner, Middleware};
pub use crate::periodic::{ScheduleRecord, Timing};
#[cfg(unix)]
pub use crate::run::Child;
pub use crate::run::{
    CancelReason, Context, Event, Events, Interrupted, Permanent, Progress, Retry, Snooze,
};
pub use crate::stop::{
    Fate, JobReport, Phase, ServiceReport, Signal, StopCause, StopPolicy, StopReport,
};
pub use crate::supervisor::{
    Handle, Health, Lifecycle, ServiceContext, Stopped, Stopper, Supervisor,
};
#[doc(hidden)]
pub use crate::worker::Inline;
pub use crate::worker::{Worker, WorkerBuilder};
