//! What the worker and process cases share: a client, ways to wait, and a job under remote control.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc, oneshot};
use winddown_core::store::JobStore;
use winddown_core::{
    Backoff, Client, Context, Event, Events, Job, JobId, JobOptions, JobRecord, JobState, RunEnd,
    StopPolicy, Worker, WorkerBuilder,
};

use crate::backend::Fixture;

/// Longer than any case waits, so that what lasts this long must be ended by something else.
pub(crate) const AGES: Duration = Duration::from_secs(600);

/// How long a busy machine may hold up any thread or server without failing a case.
pub(crate) const STALL: Duration = ms(3000);

/// The shortest lease that outlasts a [`STALL`]: it is renewed each second, and given up after four.
pub(crate) const SHORT_LEASE: Duration = ms(5000);

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// `full` where `WINDDOWN_TEST_FULL` is set, and otherwise a size that proves the same sooner.
pub(crate) fn size<T>(quick: T, full: T) -> T {
    if std::env::var_os("WINDDOWN_TEST_FULL").is_some() { full } else { quick }
}

/// For a timed case: checks that no more than `deadline` has passed. The margin is the second that
/// the default stop policy leaves before Docker's kill. Full runs get none.
pub(crate) fn on_time(began: Instant, deadline: Duration) -> Result<()> {
    let (took, margin) = (began.elapsed(), size(ms(1000), Duration::ZERO));
    anyhow::ensure!(took <= deadline + margin, "it took {took:?}, with a deadline of {deadline:?}");
    Ok(())
}

/// The close timeout outlasts a [`STALL`]. It is no longer, because a worker that is dropped along
/// with its store goes on calling that store until it ends.
pub(crate) fn policy(soft: Duration) -> StopPolicy {
    let policy = StopPolicy::default().with_soft_stop_timeout(soft);
    policy.with_hard_stop_timeout(ms(300)).with_close_timeout(ms(5000))
}

/// For a stop that has more to do than hand back its jobs. It also waits the longest that a worker
/// will, a second, for a future to drop.
pub(crate) fn patient(soft: Duration) -> StopPolicy {
    policy(soft).with_close_timeout(ms(20_000))
}

/// For a timed case, whose stop may take until its deadline.
pub(crate) fn brief(soft: Duration) -> StopPolicy {
    policy(soft).with_close_timeout(ms(2000))
}

/// Fails a wait that is not going to end.
pub(crate) async fn soon<F: IntoFuture>(what: &str, future: F) -> Result<F::Output> {
    let waited = tokio::time::timeout(size(ms(45_000), AGES), future).await;
    waited.map_err(|_| anyhow!("gave up waiting for {what}"))
}

pub(crate) async fn until(what: &str, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let checks = async {
        let mut pause = ms(2);
        while !check().await? {
            tokio::time::sleep(pause).await;
            pause = (pause * 5 / 4).min(ms(100));
        }
        Ok(())
    };
    soon(what, checks).await?
}

/// Skips to just after the next event that is `wanted`.
pub(crate) async fn told(events: &mut Events, wanted: impl Fn(&Event) -> bool) -> Result<()> {
    while !wanted(&soon("an event", events.next()).await?.context("the worker has stopped")?) {}
    Ok(())
}

/// A job whose handler does nothing, and ignores cancellation, until the case gives it an order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Probe(pub(crate) usize);

impl Job for Probe {
    const KIND: &'static str = "probe";
    type Output = String;

    fn options() -> JobOptions {
        JobOptions::new().backoff(Backoff::fixed(Duration::ZERO))
    }
}

type Order = BoxFuture<'static, Result<String>>;

/// A run of a [`Probe`] that has started.
pub(crate) struct Started {
    pub(crate) number: usize,
    pub(crate) ctx: Context,
    order: oneshot::Sender<Order>,
}

impl Started {
    /// Makes the handler await `order` and return its result, unless the handler has been dropped.
    pub(crate) fn then(self, order: impl Future<Output = Result<String>> + Send + 'static) {
        drop(self.order.send(Box::pin(order)));
    }

    pub(crate) fn complete(self) {
        self.then(async { Ok("done".to_owned()) });
    }

    pub(crate) fn fail(self, error: impl Into<anyhow::Error>) {
        self.then(std::future::ready(Err(error.into())));
    }

    /// Makes the handler return when it is cancelled.
    pub(crate) fn cooperate(self) {
        let ctx = self.ctx.clone();
        self.then(async move { Err(ctx.cancelled().await.into()) });
    }

    /// Makes the handler block its thread, until the result is dropped.
    pub(crate) async fn block(self) -> Result<std::sync::mpsc::Sender<()>> {
        let ((gate, opened), (begun, has_begun)) =
            (std::sync::mpsc::channel(), oneshot::channel::<()>());
        self.then(async move {
            drop(begun);
            Ok(tokio::task::block_in_place(move || format!("{:?}", opened.recv())))
        });
        drop(soon("the thread to block", has_begun).await?);
        Ok(gate)
    }

    pub(crate) fn is_dropped(&self) -> bool {
        self.order.is_closed()
    }

    pub(crate) async fn dropped(&mut self) -> Result<()> {
        soon("the handler to be dropped", self.order.closed()).await
    }
}

pub(crate) struct Rig {
    pub(crate) client: Client,
    starts: mpsc::UnboundedSender<Started>,
    started: Mutex<mpsc::UnboundedReceiver<Started>>,
}

impl Rig {
    pub(crate) async fn new(fixture: &Fixture) -> Result<Self> {
        let (starts, started) = mpsc::unbounded_channel();
        let client = Client::from(fixture.store().await?).with_timeout(ms(30_000));
        Ok(Self { client, starts, started: Mutex::new(started) })
    }

    /// A worker for probes, which cancels them as soon as it is stopped.
    pub(crate) fn worker(&self) -> WorkerBuilder {
        self.worker_for(self.client.clone())
    }

    /// As [`worker`](Self::worker), on another way to the same store.
    pub(crate) fn worker_on(&self, store: &std::sync::Arc<dyn JobStore>) -> WorkerBuilder {
        self.worker_for(Client::from(store.clone()))
    }

    pub(crate) fn worker_for(&self, client: Client) -> WorkerBuilder {
        async fn probe(
            Probe(number): Probe,
            ctx: Context,
            starts: mpsc::UnboundedSender<Started>,
        ) -> Result<String> {
            let (order, ordered) = oneshot::channel();
            drop(starts.send(Started { number, ctx, order }));
            match ordered.await {
                Ok(order) => order.await,
                Err(_no_order) => std::future::pending().await,
            }
        }
        Worker::builder(client).handle_with(&self.starts, probe).stop_policy(policy(Duration::ZERO))
    }

    pub(crate) async fn enqueue(&self, number: usize) -> Result<JobId> {
        Ok(self.client.enqueue(Probe(number)).await?.id())
    }

    /// The next run that starts, on any of the rig's workers.
    pub(crate) async fn started(&self) -> Result<Started> {
        let next = async { self.started.lock().await.recv().await };
        soon("a job to start", next).await?.context("the rig holds a sender")
    }

    /// Makes the next run that starts do as `handler` does.
    pub(crate) async fn play<F>(&self, handler: impl FnOnce(Context) -> F) -> Result<()>
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        let run = self.started().await?;
        let order = handler(run.ctx.clone());
        run.then(order);
        Ok(())
    }

    pub(crate) async fn started_many(&self, count: usize) -> Result<Vec<Started>> {
        let mut runs = Vec::new();
        for _ in 0..count {
            runs.push(self.started().await?);
        }
        Ok(runs)
    }

    /// Whether a run has started that [`started`](Self::started) has not returned.
    pub(crate) async fn more_started(&self) -> bool {
        !self.started.lock().await.is_empty()
    }

    pub(crate) async fn job(&self, id: JobId) -> Result<JobRecord> {
        self.client.job(id).await?.with_context(|| format!("job {id} is not in the store"))
    }

    /// The job as it was seen in `state`. A state that passes by itself can be missed.
    pub(crate) async fn reaches(&self, id: JobId, state: JobState) -> Result<JobRecord> {
        let mut seen = None;
        let reached = async || {
            let job = self.job(id).await?;
            anyhow::ensure!(
                job.state() == state || !job.state().is_final(),
                "not {state}: {job:?}"
            );
            Ok(seen.insert(job).state() == state)
        };
        until(&format!("job {id} to be {state}"), reached).await?;
        seen.context("the job was never read")
    }

    pub(crate) async fn count(&self, state: JobState) -> Result<usize> {
        Ok(self.client.counts().await?.total(state).try_into()?)
    }
}

/// Checks a job's state, and its attempts, interruptions and crashes.
pub(crate) fn expect(job: &JobRecord, state: JobState, tally: [u32; 3]) -> Result<()> {
    let found = (job.state(), [job.attempts(), job.interruptions(), job.crashes()]);
    anyhow::ensure!(found == (state, tally), "expected {state} with {tally:?}: {job:?}");
    Ok(())
}

pub(crate) fn ends(job: &JobRecord) -> Vec<RunEnd> {
    job.history().iter().map(|run| run.end()).collect()
}

pub(crate) fn last_error(job: &JobRecord) -> &str {
    job.history().last().and_then(|run| run.error()).unwrap_or_default()
}
