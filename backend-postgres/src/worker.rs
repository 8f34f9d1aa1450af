use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use sqlx::postgres::PgRow;
use winddown_core::Result;
use winddown_core::store::{
    Exchange, Firing, Heartbeat, Next, Orphan, Refusals, Reply, Schedule, Settlement, Throughput,
    Token, UnixMs, WorkerInfo, WorkerStore,
};

use crate::connections::{CLIENT_PATIENCE, Connections, Own};
use crate::decode::{self, get};
use crate::hints::{COMMITTED, Hints};
use crate::listener::Listener;
use crate::resume::Resume;
use crate::session::Route;
use crate::store::Shared;
use crate::uuid::Uuid;
use crate::{encode, migrate};

/// Two for a large exchange, and one each for upkeep and hints, should they all come at once.
const WORK_CONNECTIONS: usize = 4;
/// An exchange that finishes this many jobs, and settles no others, does so in a call of its own.
const LARGE: usize = 200;
/// After a fault, a worker makes do with one session for this long. The server may have no second.
const UNPAIRED: Duration = Duration::from_secs(60);
/// Below this, a busy machine could be taken for a frozen one.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// One worker's handle, with connections that belong to the runtime that joined.
pub(crate) struct Worker {
    shared: Arc<Shared>,
    info: Arc<WorkerInfo>,
    heartbeats: Own,
    work: Arc<Connections>,
    hints: Hints,
    listener: Option<Listener>,
    resume: Mutex<Resume>,
    /// When a large exchange may next use two sessions at once.
    paired_from: Mutex<Instant>,
}

impl Worker {
    pub(crate) async fn join(shared: Arc<Shared>, info: Arc<WorkerInfo>) -> Result<Self> {
        // A call that is stuck delays the worker's rescue, so it gets no longer than the lease.
        let patience = info.lease.clamp(LEAST_PATIENCE, CLIENT_PATIENCE);
        let heartbeats = Own::new(shared.source.clone(), 1, patience);
        let work = Own::new(shared.source.clone(), WORK_CONNECTIONS, patience);

        // A newer release may have migrated the store since this process connected.
        let check_format = async {
            let rows = work.run(shared.statements.format.query()).await?;
            migrate::usable_version(&rows, &shared.schema)
        };
        let listen = async {
            // Behind a pooler, LISTEN would stay with a session that other clients then get.
            if shared.poll_only || shared.route == Route::Pooler {
                return Ok(None);
            }
            Ok(Some(Listener::start(Arc::clone(&shared), Arc::clone(&info)).await))
        };
        let (_, (), listener) = tokio::try_join!(check_format, heartbeats.warm(), listen)?;

        let query = (shared.statements.join.query())
            .bind(Uuid::from(info.id))
            .bind(&info.name)
            .bind(&info.queues)
            .bind(&info.kinds)
            .bind(&info.details)
            .bind(encode::millis(info.lease));
        heartbeats.run(query).await?;

        let work = Arc::new(Connections::Own(work));
        let hints = Hints::new(Arc::clone(&shared), Arc::clone(&work));
        Ok(Self {
            shared,
            info,
            heartbeats,
            work,
            hints,
            listener,
            resume: Mutex::default(),
            paired_from: Mutex::new(Instant::now()),
        })
    }

    /// Makes the exchange in one commit, with these in place of its settlements.
    async fn exchange_with(
        &self,
        exchange: &Exchange,
        settlements: &[Settlement],
    ) -> Result<Reply> {
        let (wants, began) = (&exchange.wants, Instant::now());
        let starts: Vec<_> =
            wants.iter().map(|want| lock(&self.resume).start(&want.queue, began)).collect();
        let query = encode::settlements(self.shared.statements.exchange.query(), settlements);
        let query = encode::checkpoints(query, &exchange.checkpoints);
        let query = encode::wants(query, wants, &starts)
            .bind(&self.info.kinds)
            .bind(exchange.take_suspect)
            .bind(Uuid::from(self.info.id))
            .bind(exchange.number);
        let rows = self.work.run(query).await?;
        self.wake(decode::last(&rows)?)?;
        let (reply, places) =
            decode::reply(&rows, Token { worker: self.info.id, exchange: exchange.number })?;
        lock(&self.resume).note(wants, reply.claimed.iter().zip(places), began);
        Ok(reply)
    }

    async fn settle_apart(&self, exchange: &Exchange) -> Result<Vec<PgRow>> {
        let (query, runs) =
            (self.shared.statements.settle_apart.query(), encode::alike(&exchange.settlements));
        let query = encode::settlements(query, runs.iter().map(|run| &run[0]))
            .bind(Uuid::from(self.info.id))
            .bind(exchange.number);
        let rows = self.work.run(encode::members(query, &runs)).await?;
        self.wake(decode::last(&rows)?)?;
        Ok(rows)
    }

    /// Wakes the workers of the queues in which a call has made a job claimable.
    fn wake(&self, summary: &PgRow) -> Result<()> {
        self.hints.add(COMMITTED, decode::woken(summary)?.iter().map(String::as_str));
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[async_trait]
impl WorkerStore for Worker {
    async fn heartbeat(&self, phase: u8) -> Result<Heartbeat> {
        let query = (self.shared.statements.heartbeat.query())
            .bind(Uuid::from(self.info.id))
            .bind(i16::from(phase));
        decode::heartbeat(decode::last(&self.heartbeats.run(query).await?)?)
    }

    async fn exchange(&self, exchange: Arc<Exchange>) -> Result<Reply> {
        // Only the settlements decide this, so that a retry goes the same way.
        let all = &exchange.settlements;
        if all.len() < LARGE || !all.iter().all(|one| matches!(one.next, Next::Finish { .. })) {
            return self.exchange_with(&exchange, all).await;
        }
        let (settle, claim) = (self.settle_apart(&exchange), self.exchange_with(&exchange, &[]));
        // A worker that claims ahead has a backlog, and need not wait for what these ends release.
        let (now, ahead) = (Instant::now(), exchange.wants.iter().any(|want| want.ahead > 0));
        let (summary, mut reply) = if ahead && *lock(&self.paired_from) <= now {
            *lock(&self.paired_from) = now + UNPAIRED;
            let both = tokio::try_join!(settle, claim)?;
            *lock(&self.paired_from) = now;
            both
        } else {
            (settle.await?, claim.await?)
        };
        let summary = decode::last(&summary)?;
        let (refusals, woken) = (decode::refusals(summary)?, decode::woken(summary)?);
        reply.refusals.stale.extend(refusals.stale);
        reply.refusals.locked.extend(refusals.locked);
        woken.iter().for_each(|queue| lock(&self.resume).forget(queue));
        if !woken.is_empty() || get(summary, "releases_left")? {
            reply.next_due = Some(Duration::ZERO);
        }
        Ok(reply)
    }

    async fn wait(&self) {
        match &self.listener {
            Some(listener) => listener.wait().await,
            None => std::future::pending().await,
        }
    }

    async fn leave(&self, limit: usize) -> Result<Vec<Orphan>> {
        let query = (self.shared.statements.leave.query())
            .bind(Uuid::from(self.info.id))
            .bind(encode::limit(limit));
        // The process may end next, and others should hear of the jobs that it gave back.
        self.hints.flush().await;
        self.work.run(query).await?.iter().map(decode::orphan).collect()
    }

    async fn rescue(&self, expired_before: Option<UnixMs>, limit: usize) -> Result<Vec<Orphan>> {
        let query = self.shared.statements.rescue.query();
        let rows = self.work.run(query.bind(expired_before).bind(encode::limit(limit))).await?;
        rows.iter().map(decode::orphan).collect()
    }

    async fn settle(&self, settlements: Arc<[Settlement]>) -> Result<Refusals> {
        let query = encode::settlements(self.shared.statements.settle.query(), &*settlements);
        let rows = self.work.run(query).await?;
        let summary = decode::last(&rows)?;
        self.wake(summary)?;
        decode::refusals(summary)
    }

    async fn prune(&self, limit: usize) -> Result<usize> {
        let query = self.shared.statements.prune.query().bind(encode::limit(limit));
        let rows = self.work.run(query).await?;
        let summary = decode::last(&rows)?;
        self.wake(summary)?;
        Ok(usize::try_from(get::<i64>(summary, "pruned")?).unwrap_or(limit))
    }

    async fn due_schedules(&self, by: UnixMs, limit: usize) -> Result<Vec<Schedule>> {
        let query = self.shared.statements.due_schedules.query();
        let rows = self.work.run(query.bind(by).bind(encode::limit(limit))).await?;
        rows.iter().map(decode::schedule).collect()
    }

    async fn fire(&self, firing: Arc<Firing>) -> Result<bool> {
        let query = encode::jobs(self.shared.statements.fire.query(), &firing.jobs)
            .bind(&firing.schedule.name)
            .bind(&firing.schedule.timing)
            .bind(firing.schedule.next_at)
            .bind(firing.next_at);
        let rows = self.work.run(query).await?;
        let summary = decode::last(&rows)?;
        let fired = get(summary, "fired")?;
        if fired {
            self.wake(summary)?;
            self.hints.add(COMMITTED, firing.jobs.iter().map(|job| job.queue.as_str()));
        }
        Ok(fired)
    }

    async fn add_throughput(&self, ends: Arc<[Throughput]>, oldest: UnixMs) -> Result<()> {
        let query = crate::throughput::encode(self.shared.statements.add_throughput.query(), &ends);
        self.work.run(query.bind(oldest)).await.map(drop)
    }
}
