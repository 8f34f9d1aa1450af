//! Finding out why something is not running.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};

use super::connection::Client;
use super::fleet::WorkerRecord;
use super::reason::{NAMED, Reason};
use super::record::JobRecord;
use crate::check::check_name;
use crate::error::{Error, Result};
use crate::id::{JobId, WorkerId};
use crate::job::RunEnd;
use crate::state::JobState::{Ready, Running, Scheduled, Waiting};
use crate::state::{JobState, WaitingFor};
use crate::stop::Phase;
use crate::store::{Query, StoredQueue};
use crate::time::system_time;

/// The most pages that one search reads, each of bounded cost.
const PAGES: usize = 8;

/// The most parents that are read.
const PARENTS: usize = 200;

/// An answer is pieced together from a bounded number of reads, however many jobs are stored. So it
/// can be a moment out of date, and among very many jobs it may not find those that it would name.
impl Client {
    /// Says why a job is not running: at least one reason, the job's own first and then its
    /// queue's. Fails with [`Error::NotFound`] if there is no such job. Cancel safe.
    pub async fn why(&self, id: JobId) -> Result<Vec<Reason>> {
        let job = self.job(id).await?.ok_or(Error::NotFound(id))?;
        let mut reasons = match job.state() {
            Running => return Ok(vec![holder(&job, &self.workers().await?)]),
            Waiting => vec![self.why_waiting(&job).await?],
            Scheduled => vec![self.why_scheduled(&job).await?],
            Ready => Vec::new(),
            state => return Ok(vec![Reason::Final { state, cause: job.cause() }]),
        };
        let (queue, workers) = (self.settings(job.queue()).await?, self.workers().await?);
        let ready = job.state() == Ready;
        reasons.extend(self.obstacles(&queue, &[job.kind()].into(), &workers, ready).await?);
        Ok(or_in_line(reasons))
    }

    /// Says why a queue's jobs are not running: at least one reason. It looks for kinds that have
    /// no worker among the newest 1,000 ready jobs. Cancel safe.
    pub async fn why_queue(&self, name: &str) -> Result<Vec<Reason>> {
        check_name("queue name", name)?;
        let (queue, workers) = (self.settings(name).await?, self.workers().await?);
        let in_queue = |states: &[JobState], limit| {
            Query::builder().queue(name).states(states.to_vec()).limit(limit).build()
        };
        let (mut reasons, mut ready) = (Vec::new(), Vec::new());
        if queue.oldest_ready.is_some() {
            ready = self.search(in_queue(&[Ready], 1000)).await?;
        } else {
            let mut held = self.search(in_queue(&[Scheduled], NAMED)).await?;
            held.extend(self.search(in_queue(&[Waiting], NAMED)).await?);
            reasons.push(Reason::NothingReady { jobs: named(&held) });
        }
        let kinds = ready.iter().map(|job| job.kind.as_str()).collect();
        reasons.extend(self.obstacles(&queue, &kinds, &workers, !ready.is_empty()).await?);
        let dead = workers.iter().filter(|worker| worker.is_overdue() && worker.jobs() > 0);
        let dead = dead.filter(|worker| worker.queues().contains(&queue.name));
        let names = dead.map(|worker| Some(worker.name().to_owned())).take(NAMED);
        reasons.extend(names.map(|worker| Reason::AwaitingRescue { worker }));
        Ok(or_in_line(reasons))
    }

    async fn why_waiting(&self, job: &JobRecord) -> Result<Reason> {
        if let (Some(WaitingFor::Key), Some((key, limit))) =
            (job.waiting_for(), job.key().zip(job.key_limit()))
        {
            let holders = Query::builder().key(key).states(vec![Scheduled, Ready, Running]);
            let mut holders = self.search(holders.limit(NAMED).build()).await?;
            if holders.is_empty() {
                // They are at the far end of a long line, but the running have a shorter way.
                holders = self.search(running(None)).await?;
                holders.retain(|holder| holder.key.as_deref() == Some(key));
            }
            return Ok(Reason::KeyLimit { key: key.to_owned(), limit, jobs: named(&holders) });
        }
        // The last parents tend to be the last to end.
        let parents: Vec<_> = job.parents().iter().rev().take(PARENTS).copied().collect();
        let reads = futures_util::stream::iter(parents).map(|id| self.job(id)).buffered(8);
        let unfinished = reads.try_filter_map(|parent| {
            let parent = parent.filter(|parent| !parent.state().is_final());
            std::future::ready(Ok(parent.map(|parent| parent.id())))
        });
        let mut jobs: Vec<_> = unfinished.take(NAMED).try_collect().await?;
        jobs.reverse();
        Ok(Reason::Parents { jobs, total: job.parents().len() })
    }

    async fn why_scheduled(&self, job: &JobRecord) -> Result<Reason> {
        let now = system_time(self.call(|| self.store.now()).await?);
        let until = job.due_at();
        let left = until.duration_since(now).unwrap_or(Duration::ZERO);
        Ok(match job.history().last().map(|run| run.end()) {
            Some(RunEnd::Failed | RunEnd::TimedOut) if job.attempts() > 0 => {
                Reason::Backoff { until, left, attempt: job.attempts(), error: job.cause() }
            }
            _ => Reason::Delay { until, left },
        })
    }

    /// What keeps jobs of these kinds from being claimed. Limits and busy workers pass by
    /// themselves, so they are reasons only for jobs that are `ready` now.
    async fn obstacles(
        &self,
        queue: &StoredQueue,
        kinds: &BTreeSet<&str>,
        workers: &[WorkerRecord],
        ready: bool,
    ) -> Result<Vec<Reason>> {
        let (name, mut reasons) = (&queue.name, Vec::new());
        reasons.extend(queue.paused.then(|| Reason::Paused { queue: name.clone() }));
        let held = if ready { self.search(running(Some(name))).await? } else { Vec::new() };
        let reached = queue.concurrency.filter(|&limit| held.len() as u64 >= limit.into());
        reasons.extend(reached.map(|limit| Reason::ConcurrencyLimit { limit, jobs: named(&held) }));

        let serves =
            |worker: &&WorkerRecord| !worker.is_overdue() && worker.queues().contains(name);
        let workers: Vec<_> = workers.iter().filter(serves).collect();
        if workers.is_empty() {
            reasons.push(Reason::NoWorker { queue: name.clone(), kind: None });
        } else {
            let unserved = kinds.iter().filter_map(|kind| unserved(name, kind, &workers, &held));
            reasons.extend(unserved.take(NAMED));
        }
        reasons.extend(queue.rate.filter(|_| ready).map(|rate| Reason::RateLimit { rate }));
        Ok(reasons)
    }

    async fn settings(&self, name: &str) -> Result<StoredQueue> {
        let queues = self.call(|| self.store.queues(&[])).await?;
        let found = queues.into_iter().find(|queue| queue.name == name);
        Ok(found.unwrap_or_else(|| StoredQueue {
            name: name.into(),
            paused: false,
            concurrency: None,
            rate: None,
            oldest_ready: None,
        }))
    }

    /// The matches that [`PAGES`] pages hold.
    async fn search(&self, mut query: Query) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        for _ in 0..PAGES {
            let asked = Arc::new(query.clone());
            let page = self.call(|| self.store.list(Arc::clone(&asked))).await?;
            (query.before, query.limit) = (page.next, query.limit.saturating_sub(page.jobs.len()));
            found.extend(page.jobs.into_iter().map(|job| Found {
                id: job.id,
                kind: job.kind,
                key: job.key.map(|key| key.name),
                worker: job.worker,
            }));
            if page.next.is_none() || query.limit == 0 {
                break;
            }
        }
        Ok(found)
    }
}

/// What is kept of a job that a search met.
struct Found {
    id: JobId,
    kind: String,
    key: Option<String>,
    worker: Option<WorkerId>,
}

fn running(queue: Option<&str>) -> Query {
    Query::builder().maybe_queue(queue).states(vec![Running]).limit(1000).build()
}

fn named(jobs: &[Found]) -> Vec<JobId> {
    jobs.iter().take(NAMED).map(|job| job.id).collect()
}

fn or_in_line(reasons: Vec<Reason>) -> Vec<Reason> {
    if reasons.is_empty() { vec![Reason::InLine] } else { reasons }
}

fn holder(job: &JobRecord, workers: &[WorkerRecord]) -> Reason {
    match workers.iter().find(|worker| Some(worker.id()) == job.worker()) {
        Some(worker) if !worker.is_overdue() => {
            Reason::Running { worker: worker.name().to_owned() }
        }
        worker => Reason::AwaitingRescue { worker: worker.map(|worker| worker.name().to_owned()) },
    }
}

/// Why none of a queue's live workers will claim a job of this kind, if none will.
fn unserved(queue: &str, kind: &str, workers: &[&WorkerRecord], held: &[Found]) -> Option<Reason> {
    let (mut able, kind) = (workers.to_vec(), kind.to_owned());
    able.retain(|worker| worker.kinds().contains(&kind));
    if able.is_empty() {
        return Some(Reason::NoWorker { queue: queue.to_owned(), kind: Some(kind) });
    }
    able.retain(|worker| worker.phase() == Phase::Running && !worker.is_stop_requested());
    if able.is_empty() {
        return Some(Reason::WorkersStopping { kind });
    }
    let slots_if_full = |worker: &&WorkerRecord| {
        let used = held.iter().filter(|job| job.worker == Some(worker.id())).count();
        worker.concurrency(queue).filter(|&slots| used >= slots)
    };
    let slots = able.iter().map(slots_if_full).sum::<Option<usize>>()?;
    Some(Reason::WorkersBusy { kind, slots })
}
