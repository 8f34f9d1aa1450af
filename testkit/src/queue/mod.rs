//! A queue for an application's own tests.

#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::Instant;
use winddown_core::store::{JobStore, millis};
use winddown_core::{Client, Error, Filter, Inline, Job, JobRecord, Result, WorkerBuilder};

pub use self::worker::TestWorker;
use crate::reference::MemoryStore;

/// A queue in memory, whose jobs run only when a [`TestWorker`] is told to run them. It needs no
/// server and starts no thread. Clones share it.
///
/// Its time is tokio's, so `start_paused` holds it still, plus whatever it has been
/// [advanced](Self::advance) by.
#[derive(Clone, Debug)]
pub struct TestQueue {
    store: Arc<MemoryStore>,
    skipped: watch::Sender<Duration>,
}

impl Default for TestQueue {
    fn default() -> Self {
        Self::new()
    }
}

impl TestQueue {
    /// An empty queue, at the system's present time.
    pub fn new() -> Self {
        Self::starting_at(SystemTime::now())
    }

    /// An empty queue at a time of your choosing, for testing cron schedules. A time before 1970
    /// acts as 1970.
    pub fn starting_at(time: SystemTime) -> Self {
        let start = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (began, latest) = (Instant::now(), AtomicI64::new(0));
        let (skipped, lead) = watch::channel(Duration::ZERO);
        let clock = move || {
            let now = millis(start.saturating_add(began.elapsed()).saturating_add(*lead.borrow()));
            // A thread outside a paused runtime reads another time, and the store's may not go back.
            latest.fetch_max(now, Ordering::Relaxed).max(now)
        };
        Self { store: Arc::new(MemoryStore::new(clock)), skipped }
    }

    /// A client for the code under test. Add your middleware to it as in production. It has no
    /// database, so it refuses to enqueue or complete a job inside a transaction.
    pub fn client(&self) -> Client {
        Client::from(self.job_store())
    }

    /// Turns your worker's set-up into one that runs jobs on demand, in the test's own task.
    ///
    /// Fails as [`WorkerBuilder::build`] does, or if it was not begun with a [`client`](Self::client)
    /// of this queue.
    pub async fn worker(&self, builder: WorkerBuilder) -> Result<TestWorker> {
        let inline = Inline::join(builder, &self.job_store(), self.skipped.subscribe()).await?;
        Ok(TestWorker::new(self.clone(), inline))
    }

    /// The jobs of one kind that are not yet final, oldest first.
    pub async fn enqueued<J: Job>(&self) -> Result<Vec<J>> {
        let decode = |job: &JobRecord| {
            serde_json::from_str(job.args()).map_err(|error| {
                Error::Invalid(format!("the arguments of job {} do not decode: {error}", job.id()))
            })
        };
        self.records::<J>()
            .await?
            .iter()
            .filter(|job| !job.state().is_final())
            .map(decode)
            .collect()
    }

    /// The records of one kind in any state, oldest first, for their ids, options and results.
    pub async fn records<J: Job>(&self) -> Result<Vec<JobRecord>> {
        let (mut filter, mut records) = (Filter::new().kind(J::KIND).limit(1000), Vec::new());
        loop {
            let batch = self.client().list(filter.clone()).await?;
            let next = batch.next();
            records.extend(batch.into_items());
            match next {
                Some(next) => filter = filter.before(next),
                None => return Ok(records.into_iter().rev().collect()),
            }
        }
    }

    /// The queue's present time.
    pub fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.store.with(|_, now| now.unsigned_abs()))
    }

    /// Jumps ahead, for delays, backoff, rates, schedules and the timeouts of a run that is under
    /// way. It runs nothing, and does not move tokio's clock.
    pub fn advance(&self, time: Duration) {
        self.skipped.send_modify(|skipped| *skipped = skipped.saturating_add(time));
    }

    fn job_store(&self) -> Arc<dyn JobStore> {
        self.store.clone()
    }
}
