//! What differs between a real worker's runs and the test queue's.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use tokio::runtime::Handle;

use super::queues::Queues;
use crate::run::{Clock, Points};
use crate::store::ClaimedJob;
use crate::worker::settings::Settings;

pub(in crate::worker) struct Host {
    pub(super) clock: Clock,
    pub(super) executor: Executor,
    pub(super) queues: Queues,
    pub(super) metrics: bool,
    pub(super) points: Option<Arc<Points>>,
}

impl Host {
    pub(in crate::worker) fn worker(settings: &Settings, application: Handle) -> Self {
        let (executor, queues) = (Executor::Runtime(application), Queues::new(settings));
        Self { clock: Clock::System, executor, queues, metrics: true, points: None }
    }

    /// For running this one job in the caller's task.
    pub(in crate::worker) fn test(
        job: &ClaimedJob,
        clock: Clock,
        points: Option<Arc<Points>>,
    ) -> Self {
        let (executor, queues) = (Executor::Caller(Vec::new()), Queues::for_one(job, clock.now()));
        Self { clock, executor, queues, metrics: false, points }
    }
}

/// Who polls the handlers.
pub(in crate::worker) enum Executor {
    Runtime(Handle),
    /// The owner of the runs, who takes the tasks from here.
    Caller(Vec<BoxFuture<'static, ()>>),
}

/// The means to drop a handler's future.
pub(super) enum Task {
    Spawned(tokio::task::AbortHandle),
    Lent(future::AbortHandle),
}

impl Executor {
    pub(super) fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) -> Task {
        match self {
            Self::Runtime(runtime) => Task::Spawned(runtime.spawn(task).abort_handle()),
            Self::Caller(tasks) => {
                let (task, handle) = future::abortable(task);
                tasks.push(task.map(drop).boxed());
                Task::Lent(handle)
            }
        }
    }

    /// A task that is the caller's to poll, if there is one.
    pub(in crate::worker) fn take(&mut self) -> Option<BoxFuture<'static, ()>> {
        match self {
            Self::Runtime(_) => None,
            Self::Caller(tasks) => tasks.pop(),
        }
    }
}

impl Task {
    /// The future is dropped when it would next be polled.
    pub(super) fn abort(&self) {
        match self {
            Self::Spawned(handle) => handle.abort(),
            Self::Lent(handle) => handle.abort(),
        }
    }
}
