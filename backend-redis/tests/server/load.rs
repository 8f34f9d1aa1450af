//! A real worker, and a real client that keeps it busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use winddown_core::{Client, Context, Handle, Job, JobId, JobState, Worker, WorkerBuilder};
use winddown_redis::RedisStore;

use crate::support::{PATIENCE, until};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Nap {
    pub(crate) padding: String,
}

impl Job for Nap {
    const KIND: &'static str = "nap";
    type Output = ();
}

async fn nap(_: Nap, _: Context) -> Result<()> {
    sleep(Duration::from_millis(5)).await;
    Ok(())
}

pub(crate) fn worker(client: &Client) -> WorkerBuilder {
    Worker::builder(client.clone()).handle(nap)
}

pub(crate) async fn until_completed(client: &Client, id: JobId) -> Result<()> {
    let completed =
        async || Ok(client.job(id).await?.is_some_and(|job| job.state() == JobState::Completed));
    until("the job is completed", completed).await
}

/// Runs several jobs, each enqueued once the one before has completed.
pub(crate) async fn run_some(client: &Client) -> Result<()> {
    for _ in 0..3 {
        until_completed(client, client.enqueue(Nap::default()).await?.id()).await?;
    }
    Ok(())
}

#[derive(Default)]
struct Progress {
    acknowledged: Mutex<Vec<JobId>>,
    ending: AtomicBool,
}

impl Progress {
    fn ids(&self) -> MutexGuard<'_, Vec<JobId>> {
        self.acknowledged.lock()
    }
}

pub(crate) struct Load {
    client: Client,
    worker: Handle,
    progress: Arc<Progress>,
    producer: JoinHandle<Result<()>>,
}

impl Load {
    /// Starts with a backlog. No enqueue may fail, whatever happens to the servers.
    pub(crate) async fn start(store: RedisStore) -> Result<Self> {
        let client = Client::new(store).with_timeout(PATIENCE / 2);
        let progress = Arc::<Progress>::default();
        let backlog = client.enqueue_many((0..200).map(|_| Nap::default())).await?;
        progress.ids().extend(backlog.iter().map(|job| job.id()));
        let worker = worker(&client).build()?.start().await?;
        let producer = tokio::spawn(produce(client.clone(), progress.clone()));
        Ok(Self { client, worker, progress, producer })
    }

    /// How many enqueues have been acknowledged.
    fn position(&self) -> usize {
        self.progress.ids().len()
    }

    /// Waits until some jobs that are enqueued from now on have been acknowledged.
    pub(crate) async fn flows(&self) -> Result<()> {
        let target = self.position() + 20;
        let reached = async || Ok(self.position() > target || self.producer.is_finished());
        until("enqueues are acknowledged", reached).await
    }

    /// Checks that work goes on, and that every job that was acknowledged completes.
    pub(crate) async fn finish(self) -> Result<()> {
        self.flows().await?;
        self.progress.ending.store(true, SeqCst);
        self.producer.await??;
        until("no job is left", async || Ok(self.client.counts().await?.unfinished() == 0)).await?;
        let ids = self.progress.ids().clone();
        for (position, id) in ids.into_iter().enumerate() {
            let Some(job) = self.client.job(id).await? else { bail!("job {position} was lost") };
            ensure!(job.state() == JobState::Completed && job.attempts() == 1, "{job:?}");
        }
        self.worker.stop().await;
        Ok(())
    }
}

async fn produce(client: Client, progress: Arc<Progress>) -> Result<()> {
    while !progress.ending.load(SeqCst) {
        let id = client.enqueue(Nap::default()).await?.id();
        progress.ids().push(id);
        sleep(Duration::from_millis(3)).await;
    }
    Ok(())
}
