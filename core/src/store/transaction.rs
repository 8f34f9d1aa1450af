use std::sync::Arc;

use super::admission::Collision;
use super::exchange::Settlement;
use super::job::NewJob;
use super::mail::{Delivery, Message};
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
    /// Send this message, as [`JobStore::send`] would. Whatever its delivery, the transaction can go on.
    ///
    /// The message may arrive as late as the commit. Until then it holds up no worker that the transaction
    /// would not hold up anyway, and the limit may count neither it nor those of other open transactions.
    Send(Message),
}

/// What came of a [`Write`].
#[derive(Debug)]
pub enum Written {
    /// The collisions of an enqueue.
    Enqueued(Vec<Collision>),
    /// The settlement was applied.
    Settled,
    /// What became of a message.
    Sent(Delivery),
}

/// A driver's transaction that can carry writes to the store `S`.
///
/// `S` is a parameter so that a backend may implement this for its driver's types.
pub trait Transaction<S: JobStore> {
    /// `Result<T>` for a blocking driver, or a future of it.
    type Reply<T: Send + 'static>;

    /// Makes the write and yields what `finish` makes of it, or yields the error that
    /// core met in preparing it.
    fn apply<T: Send + 'static>(
        self,
        prepared: Result<(Arc<S>, Write)>,
        finish: impl FnOnce(Written) -> Result<T> + Send + 'static,
    ) -> Self::Reply<T>;
}
