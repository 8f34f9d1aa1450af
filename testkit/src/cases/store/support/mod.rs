//! What the store cases share: short ways to make calls, and a worker that numbers its exchanges.

mod endings;
mod fleet;
mod mail;
mod related;
mod steering;
mod tenants;
mod waking;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

pub(crate) use anyhow::{Context, Result, ensure};
use tokio::time::sleep;
pub(crate) use winddown_core::JobState::{
    Cancelled, Completed, Failed, Ready, Running, Scheduled, Waiting,
};
pub(crate) use winddown_core::store::*;
pub(crate) use winddown_core::{CancelCause, JobId, JobState, Rate, WaitingFor, WorkerId};

pub(crate) use self::{
    endings::*, fleet::*, mail::*, related::*, steering::*, tenants::*, waking::*,
};
pub(crate) use crate::backend::Fixture;
pub(crate) use crate::cases::rig::{ms, soon, until};

pub(crate) const QUEUE: &str = "mail";
pub(crate) const OTHER_QUEUE: &str = "reports";
pub(crate) const KIND: &str = "send";
/// The most that one call may write or ask for.
pub(crate) const BATCH: usize = 1000;
/// Longer than any case runs. It is also an ordinary worker's lease.
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn job() -> NewJob {
    NewJob::builder().id(JobId::generate()).queue(QUEUE).kind(KIND).args("{}").build()
}

pub(crate) fn job_with(change: impl FnOnce(&mut NewJob)) -> NewJob {
    let mut job = job();
    change(&mut job);
    job
}

pub(crate) fn jobs(count: usize) -> Vec<NewJob> {
    (0..count).map(|_| job()).collect()
}

pub(crate) fn want(queue: &str, limit: usize) -> Want {
    Want::builder().queue(queue).limit(limit).build()
}

pub(crate) fn entry(claim: &Claim, text: &str) -> Entry {
    let (job, token) = (claim.job, claim.token);
    Entry { job, token, text: text.into(), replaces: false, advanced: false }
}

pub(crate) fn settlement(claim: &Claim, next: Next) -> Settlement {
    Settlement::builder().job(claim.job).token(claim.token).next(next).tally(claim.tally).build()
}

pub(crate) fn requeue(claim: &Claim) -> Settlement {
    settlement(claim, Next::Requeue)
}

pub(crate) fn finish(claim: &Claim, state: JobState, keep: Duration) -> Settlement {
    settlement(claim, Next::Finish { state, output: None, keep })
}

pub(crate) fn complete(claim: &Claim) -> Settlement {
    finish(claim, Completed, HOUR)
}

/// A tally whose fields all differ, so that a mix-up shows.
pub(crate) fn tally() -> Tally {
    Tally { attempts: 7, interruptions: 5, crashes: 3, crash_streak: 2 }
}

pub(crate) fn count(queue: &str, state: JobState, jobs: usize) -> Count {
    Count { queue: queue.into(), state, jobs: jobs as u64 }
}

pub(crate) fn ids(claims: &[Claim]) -> Vec<JobId> {
    claims.iter().map(|claim| claim.job).collect()
}

pub(crate) fn claims(reply: &Reply) -> Vec<Claim> {
    reply.claimed.iter().map(|job| job.claim.clone()).collect()
}

/// The orphans' claims in order of id, since the store may return them in any order.
pub(crate) fn orphaned(orphans: &[Orphan]) -> Vec<Claim> {
    let mut claims: Vec<_> = orphans.iter().map(|orphan| orphan.claim.clone()).collect();
    claims.sort_by_key(|claim| claim.job);
    claims
}

pub(crate) fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// Starts a call and drops it after about `micros`, unless it has ended by then.
pub(crate) async fn drop_after<T>(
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
pub(crate) struct Store(pub(crate) Arc<dyn JobStore>);

impl Store {
    pub(crate) async fn open(fixture: &Fixture) -> Result<Self> {
        fixture.store().await.map(Self)
    }

    pub(crate) async fn add(&self, jobs: impl Into<Arc<[NewJob]>>) -> Result<Vec<JobId>> {
        let jobs = jobs.into();
        self.enqueue(jobs.clone()).await?;
        Ok(jobs.iter().map(|job| job.id).collect())
    }

    pub(crate) async fn add_one(&self, job: NewJob) -> Result<JobId> {
        Ok(self.add([job]).await?[0])
    }

    pub(crate) async fn read(&self, id: JobId) -> Result<StoredJob> {
        self.job(id).await?.with_context(|| format!("job {id} is not in the store"))
    }

    pub(crate) async fn state(&self, id: JobId) -> Result<JobState> {
        Ok(self.read(id).await?.state)
    }

    pub(crate) async fn sorted_counts(&self) -> Result<Vec<Count>> {
        Ok(sorted(self.counts(&[]).await?))
    }

    pub(crate) async fn worker(&self) -> Result<Worker> {
        self.worker_with(|_| {}).await
    }

    /// A worker whose lease outlasts [`Worker::rescue_others`].
    pub(crate) async fn rescuer(&self) -> Result<Worker> {
        self.worker_with(|info| info.lease = 24 * HOUR).await
    }

    /// All have the same name unless it is changed, because only the id may tell them apart.
    pub(crate) async fn worker_with(&self, change: impl FnOnce(&mut WorkerInfo)) -> Result<Worker> {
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
    pub(crate) async fn busy_worker<const N: usize>(&self) -> Result<(Worker, [Claim; N])> {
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
pub(crate) struct Worker {
    pub(crate) id: WorkerId,
    handle: Box<dyn WorkerStore>,
    number: AtomicI64,
}

impl Worker {
    /// The worker's next exchange, not yet sent.
    pub(crate) fn prepare(&self, fill: impl FnOnce(&mut Exchange)) -> Arc<Exchange> {
        let number = self.number.fetch_add(1, Ordering::Relaxed) + 1;
        let mut exchange = Exchange::builder().number(number).build();
        fill(&mut exchange);
        Arc::new(exchange)
    }

    pub(crate) fn prepare_claim(&self, limit: usize) -> Arc<Exchange> {
        self.prepare(|exchange| exchange.wants = vec![want(QUEUE, limit)])
    }

    pub(crate) async fn send(&self, fill: impl FnOnce(&mut Exchange)) -> Result<Reply> {
        Ok(self.exchange(self.prepare(fill)).await?)
    }

    pub(crate) async fn ask(&self, limit: usize) -> Result<Reply> {
        Ok(self.exchange(self.prepare_claim(limit)).await?)
    }

    pub(crate) async fn claim(&self, limit: usize) -> Result<Vec<Claim>> {
        Ok(claims(&self.ask(limit).await?))
    }

    /// Claims `N` jobs, which must be there.
    pub(crate) async fn take<const N: usize>(&self) -> Result<[Claim; N]> {
        let claims = self.claim(N).await?;
        let got = claims.len();
        claims.try_into().ok().with_context(|| format!("claimed {got} jobs instead of {N}"))
    }

    /// Sends settlements that must be accepted.
    pub(crate) async fn end(&self, ends: impl IntoIterator<Item = Settlement>) -> Result<()> {
        let reply = self.send(|exchange| exchange.settlements.extend(ends)).await?;
        accepted(&reply.refusals)
    }

    /// Sends an entry that must be accepted.
    pub(crate) async fn save(&self, entry: Entry) -> Result<()> {
        accepted(&self.send(|exchange| exchange.entries.push(entry)).await?.refusals)
    }

    /// Re-queues orphans, which must be accepted.
    pub(crate) async fn hand_back(&self, orphans: &[Orphan]) -> Result<()> {
        if orphans.is_empty() {
            return Ok(());
        }
        accepted(&self.settle(orphans.iter().map(|orphan| requeue(&orphan.claim)).collect()).await?)
    }

    pub(crate) async fn is_live(&self) -> Result<bool> {
        Ok(self.heartbeat(0).await?.live)
    }

    /// Reads the store's clock, which also renews this worker's lease.
    pub(crate) async fn now(&self) -> Result<UnixMs> {
        Ok(self.heartbeat(0).await?.now)
    }

    /// Waits until the store's clock has moved on by more than `time`, and reads it.
    pub(crate) async fn let_pass(&self, time: Duration) -> Result<UnixMs> {
        let end = self.now().await? + millis(time);
        let mut now = end;
        sleep(time).await;
        until("the store's clock to move on", async || {
            now = self.now().await?;
            Ok(now > end)
        })
        .await?;
        Ok(now)
    }

    /// Rescues as if every ordinary worker's lease had run out.
    pub(crate) async fn rescue_others(&self, limit: usize) -> Result<Vec<Orphan>> {
        Ok(self.rescue(Some(Expired::before(self.now().await? + millis(2 * HOUR))), limit).await?)
    }
}

impl Deref for Worker {
    type Target = dyn WorkerStore;

    fn deref(&self) -> &Self::Target {
        &*self.handle
    }
}

pub(crate) fn accepted(refusals: &Refusals) -> Result<()> {
    ensure!(*refusals == Refusals::default(), "the store refused good writes: {refusals:?}");
    Ok(())
}
