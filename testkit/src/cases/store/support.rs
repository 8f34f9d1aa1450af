//! What the store cases share: short ways to make calls, and a worker that numbers its exchanges.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

pub(super) use anyhow::{Context, Result, ensure};
use tokio::time::{sleep, timeout};
pub(super) use winddown_core::JobState::{Completed, Failed, Ready, Running, Scheduled};
pub(super) use winddown_core::store::*;
pub(super) use winddown_core::{JobId, JobState};

pub(super) use crate::backend::Fixture;

pub(super) const QUEUE: &str = "mail";
pub(super) const OTHER_QUEUE: &str = "reports";
pub(super) const KIND: &str = "send";
/// The most that one call may write or ask for.
pub(super) const BATCH: usize = 1000;
/// Longer than any case runs. It is also an ordinary worker's lease.
pub(super) const HOUR: Duration = Duration::from_secs(3600);
/// How long to wait for what should happen at once, on a machine that may be overloaded.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);

pub(super) fn job() -> NewJob {
    NewJob::builder().id(JobId::generate()).queue(QUEUE).kind(KIND).args("{}").build()
}

pub(super) fn job_with(change: impl FnOnce(&mut NewJob)) -> NewJob {
    let mut job = job();
    change(&mut job);
    job
}

pub(super) fn jobs(count: usize) -> Vec<NewJob> {
    (0..count).map(|_| job()).collect()
}

pub(super) fn want(queue: &str, limit: usize) -> Want {
    Want::builder().queue(queue).limit(limit).build()
}

pub(super) fn checkpoint(claim: &Claim, value: &str) -> Checkpoint {
    Checkpoint::builder().job(claim.job).token(claim.token).value(value.into()).build()
}

pub(super) fn settlement(claim: &Claim, next: Next) -> Settlement {
    Settlement::builder().job(claim.job).token(claim.token).next(next).tally(claim.tally).build()
}

pub(super) fn requeue(claim: &Claim) -> Settlement {
    settlement(claim, Next::Requeue)
}

pub(super) fn finish(claim: &Claim, state: JobState, keep: Duration) -> Settlement {
    settlement(claim, Next::Finish { state, output: None, keep })
}

pub(super) fn complete(claim: &Claim) -> Settlement {
    finish(claim, Completed, HOUR)
}

/// A tally whose fields all differ, so that a mix-up shows.
pub(super) fn tally() -> Tally {
    Tally::builder().attempts(7).interruptions(5).crashes(3).crash_streak(2).build()
}

pub(super) fn count(queue: &str, state: JobState, jobs: usize) -> Count {
    Count::builder().queue(queue.into()).state(state).jobs(jobs as u64).build()
}

pub(super) fn ids(claims: &[Claim]) -> Vec<JobId> {
    claims.iter().map(|claim| claim.job).collect()
}

pub(super) fn claims(reply: &Reply) -> Vec<Claim> {
    reply.claimed.iter().map(|job| job.claim.clone()).collect()
}

/// The orphans' claims in order of id, since the store may return them in any order.
pub(super) fn orphaned(orphans: &[Orphan]) -> Vec<Claim> {
    let mut claims: Vec<_> = orphans.iter().map(|orphan| orphan.claim.clone()).collect();
    claims.sort_by_key(|claim| claim.job);
    claims
}

pub(super) fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// Checks again and again until the answer is yes.
pub(super) async fn until(what: &str, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let checks = async {
        while !check().await? {
            sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    };
    soon(what, checks).await?
}

pub(super) async fn soon<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    timeout(PATIENCE, future).await.with_context(|| format!("gave up waiting until {what}"))
}

/// Starts a call and drops it after about `micros`, unless it has ended by then.
pub(super) async fn drop_after<T>(
    micros: u64,
    call: impl Future<Output = winddown_core::Result<T>>,
) -> Result<()> {
    // The runtime's timer is too coarse to land inside a call.
    let pause = move || std::thread::sleep(Duration::from_micros(micros));
    tokio::select! {
        biased;
        result = call => drop(result?),
        paused = tokio::task::spawn_blocking(pause) => paused?,
    }
    Ok(())
}

#[derive(Clone)]
pub(super) struct Store(pub(super) Arc<dyn JobStore>);

impl Store {
    pub(super) async fn open(fixture: &Fixture) -> Result<Self> {
        fixture.store().await.map(Self)
    }

    pub(super) async fn add(&self, jobs: impl Into<Arc<[NewJob]>>) -> Result<Vec<JobId>> {
        let jobs = jobs.into();
        self.enqueue(jobs.clone()).await?;
        Ok(jobs.iter().map(|job| job.id).collect())
    }

    pub(super) async fn add_one(&self, job: NewJob) -> Result<JobId> {
        Ok(self.add([job]).await?[0])
    }

    pub(super) async fn read(&self, id: JobId) -> Result<StoredJob> {
        self.job(id).await?.with_context(|| format!("job {id} is not in the store"))
    }

    pub(super) async fn state(&self, id: JobId) -> Result<JobState> {
        Ok(self.read(id).await?.state)
    }

    pub(super) async fn sorted_counts(&self) -> Result<Vec<Count>> {
        Ok(sorted(self.counts().await?))
    }

    pub(super) async fn worker(&self) -> Result<Worker> {
        self.worker_with(|_| {}).await
    }

    /// A worker whose lease outlasts [`Worker::rescue_others`].
    pub(super) async fn rescuer(&self) -> Result<Worker> {
        self.worker_with(|info| info.lease = 24 * HOUR).await
    }

    /// All have the same name unless it is changed, because only the id may tell them apart.
    pub(super) async fn worker_with(&self, change: impl FnOnce(&mut WorkerInfo)) -> Result<Worker> {
        let mut info = WorkerInfo::builder()
            .id(WorkerId::generate())
            .name("host:1")
            .lease(HOUR)
            .queues(vec![QUEUE.into(), OTHER_QUEUE.into()])
            .kinds(vec![KIND.into()])
            .build();
        change(&mut info);
        let id = info.id;
        Ok(Worker { id, handle: self.join(Arc::new(info)).await?, number: AtomicI64::new(0) })
    }

    /// A new worker that holds `N` new jobs. No other job may be ready.
    pub(super) async fn busy_worker<const N: usize>(&self) -> Result<(Worker, [Claim; N])> {
        self.add(jobs(N)).await?;
        let worker = self.worker().await?;
        let claims = worker.take().await?;
        Ok((worker, claims))
    }
}

impl Deref for Store {
    type Target = dyn JobStore;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// Keep it alive for as long as its record matters: a backend may take a dropped handle as proof
/// of death.
pub(super) struct Worker {
    pub(super) id: WorkerId,
    handle: Box<dyn WorkerStore>,
    number: AtomicI64,
}

impl Worker {
    /// The worker's next exchange, not yet sent.
    pub(super) fn prepare(&self, fill: impl FnOnce(&mut Exchange)) -> Arc<Exchange> {
        let number = self.number.fetch_add(1, Ordering::Relaxed) + 1;
        let mut exchange = Exchange::builder().number(number).build();
        fill(&mut exchange);
        Arc::new(exchange)
    }

    pub(super) fn prepare_claim(&self, limit: usize) -> Arc<Exchange> {
        self.prepare(|exchange| exchange.wants = vec![want(QUEUE, limit)])
    }

    pub(super) async fn send(&self, fill: impl FnOnce(&mut Exchange)) -> Result<Reply> {
        Ok(self.exchange(self.prepare(fill)).await?)
    }

    pub(super) async fn ask(&self, limit: usize) -> Result<Reply> {
        Ok(self.exchange(self.prepare_claim(limit)).await?)
    }

    pub(super) async fn claim(&self, limit: usize) -> Result<Vec<Claim>> {
        Ok(claims(&self.ask(limit).await?))
    }

    /// Claims `N` jobs, which must be there.
    pub(super) async fn take<const N: usize>(&self) -> Result<[Claim; N]> {
        let claims = self.claim(N).await?;
        let got = claims.len();
        claims.try_into().ok().with_context(|| format!("claimed {got} jobs instead of {N}"))
    }

    /// Sends settlements that must be accepted.
    pub(super) async fn end(&self, ends: impl IntoIterator<Item = Settlement>) -> Result<()> {
        let reply = self.send(|exchange| exchange.settlements.extend(ends)).await?;
        accepted(&reply.refusals)
    }

    /// Sends a checkpoint that must be accepted.
    pub(super) async fn save(&self, checkpoint: Checkpoint) -> Result<()> {
        accepted(&self.send(|exchange| exchange.checkpoints.push(checkpoint)).await?.refusals)
    }

    /// Re-queues orphans, which must be accepted.
    pub(super) async fn hand_back(&self, orphans: &[Orphan]) -> Result<()> {
        if orphans.is_empty() {
            return Ok(());
        }
        accepted(&self.settle(orphans.iter().map(|orphan| requeue(&orphan.claim)).collect()).await?)
    }

    pub(super) async fn is_live(&self) -> Result<bool> {
        Ok(self.heartbeat(0).await?.live)
    }

    /// Reads the store's clock, which also renews this worker's lease.
    pub(super) async fn now(&self) -> Result<UnixMs> {
        Ok(self.heartbeat(0).await?.now)
    }

    /// Waits until the store's clock has moved on by more than `time`, and reads it.
    pub(super) async fn let_pass(&self, time: Duration) -> Result<UnixMs> {
        let end = self.now().await? + millis(time);
        let mut now = end;
        sleep(time).await;
        until("the store's clock moves on", async || {
            now = self.now().await?;
            Ok(now > end)
        })
        .await?;
        Ok(now)
    }

    /// Rescues as if every ordinary worker's lease had run out.
    pub(super) async fn rescue_others(&self, limit: usize) -> Result<Vec<Orphan>> {
        Ok(self.rescue(Some(self.now().await? + millis(2 * HOUR)), limit).await?)
    }
}

impl Deref for Worker {
    type Target = dyn WorkerStore;

    fn deref(&self) -> &Self::Target {
        &*self.handle
    }
}

pub(super) fn accepted(refusals: &Refusals) -> Result<()> {
    ensure!(*refusals == Refusals::default(), "the store refused good writes: {refusals:?}");
    Ok(())
}
