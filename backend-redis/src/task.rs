//! Background work that belongs to a value.

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

/// A task that ends when this is dropped.
pub(crate) struct Task(JoinHandle<()>);

impl Task {
    pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self::spawn_on(&Handle::current(), work)
    }

    pub(crate) fn spawn_on(
        runtime: &Handle,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        Self(runtime.spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
