//! Waits for a replica, with one `WAIT` for all the callers of a moment.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use tokio::sync::{mpsc, oneshot};

use crate::task::Task;

/// Short, because later calls on the connection stand behind it. A client tries again.
const LIMIT: Duration = Duration::from_secs(1);

/// The error says why no replica confirmed.
pub(crate) type Confirmation = Result<(), String>;

/// Serves one connection, until it is dropped.
pub(crate) struct Waiter {
    /// One entry for each call under way.
    callers: mpsc::UnboundedSender<oneshot::Sender<Confirmation>>,
    _task: Task,
}

impl Waiter {
    pub(crate) fn start(mut driver: MultiplexedConnection) -> Self {
        let (callers, mut waiting) = mpsc::unbounded_channel::<oneshot::Sender<_>>();
        let serve = async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, usize::MAX).await > 0 {
                let confirmation = wait(&mut driver).await;
                // A caller may have stopped waiting.
                batch.drain(..).for_each(|caller| _ = caller.send(confirmation.clone()));
            }
        };
        Self { callers, _task: Task::spawn(serve) }
    }

    /// Resolves when a replica has every write that the connection has had a reply to.
    pub(crate) async fn wait(&self) -> Confirmation {
        let (caller, confirmation) = oneshot::channel();
        // If the task has ended, this drops `caller`, which the wait below reports.
        _ = self.callers.send(caller);
        confirmation.await.unwrap_or_else(|_| Err("the runtime is shutting down".to_owned()))
    }
}

async fn wait(driver: &mut MultiplexedConnection) -> Confirmation {
    match redis::cmd("WAIT").arg(1).arg(LIMIT.as_millis() as u64).query_async(driver).await {
        Ok(0) => Err(format!("none answered within {LIMIT:?}")),
        Ok(1_u32..) => Ok(()),
        Err(error) => Err(format!("WAIT failed: {error}")),
    }
}
