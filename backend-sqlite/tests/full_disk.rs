//! A disk that takes no more writes. The limit is on the whole process, so this test is alone in it.
#![cfg(unix)]

use std::time::Duration;

use anyhow::{Context as _, Result};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use winddown_core::{Client, Context, Error, Job, JobState, StopPolicy, Worker};
use winddown_sqlite::SqliteStore;

/// Long enough that no stall of a loaded machine ends it.
const LEASE: Duration = Duration::from_secs(8);

#[derive(serde::Serialize, serde::Deserialize)]
struct Task;

impl Job for Task {
    const KIND: &'static str = "task";
    type Output = ();
}

/// While this lives, no file can be written past the three bytes that a lock file's length may reach.
struct Full(Rlimit);

impl Full {
    fn begin() -> Result<Self> {
        let before = getrlimit(Resource::Fsize);
        setrlimit(Resource::Fsize, Rlimit { current: Some(3), ..before })?;
        Ok(Self(before))
    }
}

impl Drop for Full {
    fn drop(&mut self) {
        assert_eq!(setrlimit(Resource::Fsize, self.0), Ok(()));
    }
}

type Starts = mpsc::UnboundedSender<(Context, oneshot::Sender<()>)>;

async fn task(_: Task, ctx: Context, starts: Starts) -> Result<()> {
    let (end, ended) = oneshot::channel();
    starts.send((ctx, end))?;
    Ok(ended.await?)
}

#[tokio::test]
async fn a_full_disk_refuses_jobs_keeps_results_and_does_not_hold_up_a_stop() -> Result<()> {
    let _ignored = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    let folder = tempfile::tempdir()?;
    let client = Client::new(SqliteStore::builder(folder.path().join("jobs.db")).connect().await?);
    let (starts, mut started) = mpsc::unbounded_channel();
    let mut next = async || {
        tokio::time::timeout(Duration::from_secs(60), started.recv()).await?.context("no worker")
    };
    let worker = || {
        let worker = Worker::builder(client.clone()).handle_with(&starts, task).concurrency(1);
        let policy = StopPolicy::default().with_soft_stop_timeout(Duration::ZERO);
        // From 5 s up, the worker has the most time to get its error into the report.
        worker.lease(LEASE).stop_policy(policy.with_close_timeout(Duration::from_secs(5))).build()
    };
    let jobs = client.enqueue_many([Task, Task]).await?;
    let first = worker()?.start().await?;
    let (ctx, end) = next().await?;

    let full = Full::begin()?;
    let error = client.enqueue(Task).await.unwrap_err();
    assert!(matches!(error, Error::Store { .. }) && error.to_string().contains("free space"));
    let save = tokio::time::timeout(LEASE, ctx.save_checkpoint(&1));
    assert!(save.await.is_err() && ctx.check().is_ok(), "it waits, and keeps its lease meanwhile");
    end.send(()).unwrap();
    drop(full);
    let _second_run = next().await?;
    let job = client.job(jobs[0].id()).await?.unwrap();
    assert_eq!((job.state(), job.history().len()), (JobState::Completed, 1));

    let full = Full::begin()?;
    let report = first.stop().await;
    drop(full);
    assert_eq!(report.unsaved(), [jobs[1].id()]);
    assert!(report.to_string().contains("free space"), "{report}");

    let _second = worker()?.start().await?;
    assert_eq!(next().await?.0.id(), jobs[1].id());
    let job = client.job(jobs[1].id()).await?.unwrap();
    assert_eq!((job.attempts(), job.crashes(), client.counts().await?.unfinished()), (0, 0, 1));
    Ok(())
}
