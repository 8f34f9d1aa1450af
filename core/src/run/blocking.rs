use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tokio::sync::oneshot;

use super::context::Context;
use crate::error::{CancelReason, Interrupted, Result};

impl Context {
    /// Runs blocking code on a thread of its own. Fails if the run is already cancelled, or if no
    /// thread can be had. A panic is passed on.
    ///
    /// The job keeps its slot and its place under its key until the thread ends, even after a timeout
    /// or a cancel. A thread cannot be stopped, so call [`check`](Self::check) between pieces of work.
    /// Only a stop or a lost lease abandons the thread, and its job may then run elsewhere at the same
    /// time. Unlike `spawn_blocking`, it never keeps the process from exiting.
    ///
    /// Inside, `tokio::runtime::Handle::current().block_on(..)` can save a checkpoint.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the thread running, with the slot held.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Context) -> T + Send + 'static,
    ) -> Result<T> {
        self.0.point("before a call of blocking", "").await;
        let (_working, busy, ctx) = (self.working(), self.0.hold()?, self.clone());
        let (runtime, span) = (tokio::runtime::Handle::current(), tracing::Span::current());
        let (sender, result) = oneshot::channel();
        crate::thread::spawn("winddown-job", move || {
            let _scope = (busy, runtime.enter(), span.enter());
            // If no one waits, the result is dropped here, before the slot is given up.
            drop(sender.send(catch_unwind(AssertUnwindSafe(|| work(&ctx)))));
        })?;
        let result = result.await;
        self.0.point("after a call of blocking", "").await;
        match result {
            Ok(result) => Ok(result.unwrap_or_else(|panic| resume_unwind(panic))),
            Err(_thread_gone) => Err(Interrupted::new(CancelReason::Stop).into()),
        }
    }
}
