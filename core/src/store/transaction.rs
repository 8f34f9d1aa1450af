use std::sync::Arc;

use super::admission::Collision;
use super::exchange::Settlement;
use super::job::NewJob;
use super::traits::JobStore;
use crate::error::Result;

/// A write to make inside the application's transaction.
#[derive(Debug)]
pub enum Write {
    /// Store these jobs, as [`JobStore::enqueue`] would.
    Enqueue(Vec<NewJob>),
    /// Apply this settlement, or fail with [`Error::Stale`](crate::Error::Stale). Until the
    /// transaction ends, no one else may settle the job.
    Settle(Settlement),
}

/// A driver's transaction that can carry writes to the store `S`.
///
/// `S` is a parameter so that a backend may implement this for its driver's types.
pub trait Transaction<S: JobStore> {
    /// `Result<T>` for a blocking driver, or a future of it.
    type Reply<T: Send + 'static>;

    /// Makes the write and yields what `finish` makes of its collisions, or yields the error that
    /// core met in preparing it.
    fn apply<T: Send + 'static>(
        self,
        prepared: Result<(Arc<S>, Write)>,
        finish: impl FnOnce(Vec<Collision>) -> T + Send + 'static,
    ) -> Self::Reply<T>;
}
