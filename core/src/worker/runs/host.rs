//! What differs between a real worker's runs and the test queue's.

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use tokio::runtime::Handle;

use crate::run::Clock;
use crate::worker::queues::Queues;

pub(in crate::worker) struct Host {
    pub(in crate::worker) clock: Clock,
    pub(in crate::worker) executor: Executor,
    pub(in crate::worker) queues: Queues,
    pub(in crate::worker) metrics: bool,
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
