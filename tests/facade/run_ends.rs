//! What can be learnt of how a run ended: by a retry policy, by middleware, and from the job.

use std::error::Error as StdError;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use winddown::{
    BoxError, Context, Inner, Job, JobRecord, JobSpec, JobState, Middleware, Permanent, Retry,
    RunEnd, Snooze, Worker,
};
use winddown_testkit::TestQueue;

#[derive(Serialize, Deserialize)]
struct Task(u32);

impl Job for Task {
    const KIND: &'static str = "task";
    type Output = ();
}

#[derive(Debug)]
struct Throttled(u64);

impl fmt::Display for Throttled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "throttled for {} s", self.0)
    }
}

impl StdError for Throttled {}

fn throttled<T>() -> Result<T> {
    Err(Throttled(600).into())
}

fn find<'a, E: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a E> {
    std::iter::successors(Some(error), |&error| error.source()).find_map(|e| e.downcast_ref())
}

#[tokio::test]
async fn a_retry_policy_finds_the_type_inside_an_anyhow_error() -> Result<()> {
    let queue = TestQueue::new();
    let builder = Worker::builder(queue.client())
        .handle(async |Task(way), ctx: Context| match way {
            0 => throttled(),
            1 => throttled().map_err(|error| error.context("sending")),
            _ => Ok(ctx.step("send", async { throttled() }).await?),
        })
        .handle_raw("raw", async |_, _| throttled())
        .retry_policy(|_, error| find::<Throttled>(error).map_or(Retry::Backoff, |_| Retry::Never));
    let mut worker = queue.worker(builder).await?;
    for (job, error) in [
        (Task(0).into(), "throttled for 600 s"),
        (Task(1).into(), "sending: throttled for 600 s"),
        (Task(2).into(), "step \"send\" failed: throttled for 600 s"),
        (JobSpec::raw("raw", "0"), "throttled for 600 s"),
    ] {
        let job = worker.run(job).await?;
        assert_eq!((job.state(), job.last_error()), (JobState::Failed, Some(error)));
    }
    Ok(())
}

/// Replaces an error with what it finds in it.
struct Inspector;

#[winddown::async_trait]
impl Middleware for Inspector {
    async fn around_run(&self, _: &Context, inner: Inner<'_>) -> Result<(), BoxError> {
        inner.await.map_err(|error| {
            let seconds = find::<Throttled>(&*error).map(|throttled| throttled.0);
            format!("{} {seconds:?}", find::<Permanent>(&*error).is_some()).into()
        })
    }
}

#[tokio::test]
async fn middleware_finds_a_permanent_error_and_what_it_wraps() -> Result<()> {
    let queue = TestQueue::new();
    let builder = Worker::builder(queue.client().with_middleware(Inspector));
    let builder = builder.handle(async |Task(way), _| match way {
        0 => bail!(Permanent::new(String::from(" borrowed text ").trim())),
        1 => bail!(Permanent::new(Throttled(600))),
        _ => Ok(throttled().map_err(|error| Permanent::new(error.context("sending")))?),
    });
    let mut worker = queue.worker(builder).await?;
    for (way, found) in (0..).zip(["true None", "true Some(600)", "true Some(600)"]) {
        assert_eq!(worker.run(Task(way)).await?.last_error(), Some(found), "{way}");
    }
    Ok(())
}

fn snooze() -> anyhow::Error {
    Snooze::new(Duration::ZERO).into()
}

fn last_reason(job: &JobRecord) -> Option<&str> {
    job.history().last()?.snooze_reason()
}

#[tokio::test]
async fn an_error_and_the_last_reason_outlast_many_snoozes() -> Result<()> {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let queue = TestQueue::new();
    let builder = Worker::builder(queue.client()).retry_policy(|_, _| Retry::After(Duration::ZERO));
    let builder = builder.handle(async |_: Task, _| match RUNS.fetch_add(1, Ordering::Relaxed) {
        0 => throttled(),
        run @ ..=500 => Err(snooze().context(format!("not ready at look {run}"))),
        _ => Ok(()),
    });
    let mut worker = queue.worker(builder).await?;
    let mut job = worker.run(Task(0)).await?;
    for _ in 0..500 {
        job = worker.run_id(job.id()).await?;
    }
    assert!(job.history().len() < 500);
    assert_eq!(job.history()[0].end(), RunEnd::Failed);
    assert_eq!(job.last_error(), Some("throttled for 600 s"));
    assert_eq!(last_reason(&job), Some("not ready at look 500"));
    assert_eq!(worker.run_id(job.id()).await?.last_error(), None);
    Ok(())
}

#[tokio::test]
async fn the_reason_for_a_snooze_is_only_what_the_handler_added() -> Result<()> {
    let queue = TestQueue::new();
    let builder =
        Worker::builder(queue.client()).handle(async |Task(way), ctx: Context| match way {
            0 => Err(snooze().context("busy").context("polling")),
            1 => Ok(ctx.step("poll", async { Err(snooze().context("busy")) }).await?),
            2 => bail!(std::io::Error::other(Snooze::new(Duration::ZERO))),
            _ => Err(snooze()),
        });
    let mut worker = queue.worker(builder).await?;
    for (way, reason) in (0..).zip([Some("polling: busy"), Some("busy"), None, None]) {
        let job = worker.run(Task(way)).await?;
        assert_eq!((last_reason(&job), job.last_error()), (reason, None));
    }
    Ok(())
}

#[tokio::test]
async fn the_last_report_of_progress_is_saved_however_the_handler_ends() -> Result<()> {
    let queue = TestQueue::new();
    let builder = Worker::builder(queue.client()).handle(async |Task(way), ctx: Context| {
        ctx.report_progress(99, 100);
        while way > 0 && ctx.client().job(ctx.id()).await?.and_then(|job| job.progress()).is_none()
        {
            tokio::task::yield_now().await;
        }
        ctx.report_progress(100, 100);
        match way {
            0 | 1 => Ok(()),
            2 => throttled(),
            3 => Err(snooze()),
            _ => panic!("at the very end"),
        }
    });
    let mut worker = queue.worker(builder).await?;
    for way in 0..5 {
        let job = worker.run(Task(way)).await?;
        assert_eq!(job.progress().map(|at| at.done()), Some(100), "{way}");
    }
    Ok(())
}
