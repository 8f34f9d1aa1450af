//! Makes `work --stop-when-done` fail unless the batch succeeded.

use anyhow::{Result, bail};
use winddown::{
    BoxError, CancelCause, Client, Filter, JobRecord, JobState, Lifecycle, ServiceContext,
    StopCause, async_trait,
};

const STOPPED_EARLY: &str = "stopped before its queues were done; run it again to go on";

/// A service, so that the verdict is in the stop's report and keeps to its deadline. A verdict that
/// comes too late makes the stop unclean, so the exit code is never 0 without one.
pub(crate) struct Batch {
    client: Client,
    queues: Vec<String>,
    began: bool,
}

impl Batch {
    pub(crate) fn new(client: Client, queues: Vec<String>) -> Self {
        Self { client, queues, began: false }
    }

    /// Asks the store and not this worker, so that other workers' jobs and earlier runs count too.
    async fn check(&self, queue: &str) -> Result<()> {
        let all = Filter::new().queue(queue).state(JobState::Failed).state(JobState::Cancelled);
        let mut filter = all.clone();
        loop {
            let found = self.client.list(filter).await?;
            if let Some(job) = found.items().iter().find(|job| !was_replaced(job)) {
                let (id, state) = (job.id(), job.state());
                bail!(
                    "job {id} of queue {queue:?} is {state}; retry or delete it, and any others \
                     that `winddown list --state failed,cancelled` shows in that queue"
                );
            }
            let Some(next) = found.next() else { return Ok(()) };
            filter = all.clone().before(next);
        }
    }
}

/// Another job has then taken over its work.
fn was_replaced(job: &JobRecord) -> bool {
    job.state() == JobState::Cancelled
        && matches!(job.cancel_cause(), Some(CancelCause::Replaced(_)))
}

#[async_trait]
impl Lifecycle for Batch {
    async fn run(&mut self, ctx: &ServiceContext) -> Result<(), BoxError> {
        self.began = true;
        let _ = ctx.stopping().await;
        if ctx.stop_cause() != Some(StopCause::Done) {
            return Err(STOPPED_EARLY.into());
        }
        for queue in &self.queues {
            self.check(queue).await?;
        }
        Ok(())
    }

    async fn close(&mut self, _: &ServiceContext) -> Result<(), BoxError> {
        // `run` is not called if the stop comes while the worker starts.
        if self.began { Ok(()) } else { Err(STOPPED_EARLY.into()) }
    }
}
