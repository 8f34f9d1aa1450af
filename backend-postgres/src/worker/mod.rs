//! A worker's handle to the store.

mod calls;
mod exchange;
mod gauge;
mod listener;
mod resume;
mod spared;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use sqlx::postgres::PgBindIterExt;
use winddown_core::store::{
    Audit, Exchange, Expired, Firing, Heartbeat, Hint, Orphan, Refusals, Reply, Schedule,
    Settlement, Throughput, UnixMs, WorkerInfo, WorkerStore,
};
use winddown_core::{JobId, Result};

use self::calls::Calls;
use self::exchange::Exchanges;
use self::gauge::Gauge;
use self::listener::Listener;
use self::spared::Spared;
use crate::connections::{Own, Reserve};
use crate::decode::{self, get};
use crate::encode;
use crate::idle::Purpose;
use crate::route::Route;
use crate::session::CLIENT_PATIENCE;
use crate::shared::Shared;
use crate::sql::scripts::FORMAT;
use crate::uuid::Uuid;

/// Two for a large exchange, and one each for upkeep and hints, should they all come at once.
const WORK_CONNECTIONS: usize = 4;
/// Below this, a busy machine could be taken for a frozen one.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// One worker's handle, with connections that belong to the runtime that joined.
pub(crate) struct Worker {
    shared: Arc<Shared>,
    info: Arc<WorkerInfo>,
    heartbeats: Arc<Reserve>,
    calls: Calls,
    exchanges: Exchanges,
    listener: Option<Listener>,
    gauge: Gauge,
    spared: Mutex<Spared>,
}

impl Worker {
    pub(crate) async fn join(shared: Arc<Shared>, info: Arc<WorkerInfo>) -> Result<Self> {
        // A call that is stuck delays the worker's rescue, so it gets no longer than the lease.
        let patience = info.lease.clamp(LEAST_PATIENCE, CLIENT_PATIENCE);
        let heartbeats = Own::new(Arc::clone(&shared), Purpose::Heartbeats, 1, patience);
        let work = Own::new(Arc::clone(&shared), Purpose::Work, WORK_CONNECTIONS, patience);

        // A newer release may have migrated the store since this process connected.
        let check_format = async {
            let rows = work.run(shared.statements.format.query()).await?;
            shared.usable_version(&rows)
        };
        let listen = async {
            // Behind a pooler, LISTEN would stay with a session that other clients then get.
            if shared.poll_only || shared.route == Route::Pooler {
                return Ok(None);
            }
            Ok(Some(Listener::start(Arc::clone(&shared), &info).await))
        };
        let (_, (), listener) = tokio::try_join!(check_format, heartbeats.warm(), listen)?;

        let query = (shared.statements.join.query())
            .bind(Uuid::from(info.id))
            .bind(&info.name)
            .bind(&info.queues)
            .bind(&info.kinds)
            .bind(&info.details)
            .bind(encode::millis(info.lease))
            .bind(encode::limit(FORMAT));
        heartbeats.run(query).await?;

        let heartbeats = Reserve::new(heartbeats, info.lease);
        let work = work.with_reserve(Arc::clone(&heartbeats));
        let calls = Calls::new(Arc::clone(&shared), work);
        let exchanges = Exchanges::new(calls.clone(), Arc::clone(&info));
        let (gauge, spared) = (Gauge::new(Arc::clone(&shared)), Mutex::default());
        Ok(Self { shared, info, heartbeats, calls, exchanges, listener, gauge, spared })
    }

    /// It gives up where most of the store's jobs are in other workers' queues.
    async fn sweep(&self) -> Result<Option<Vec<(String, Duration)>>> {
        let most = 4 * self.info.queues.len();
        let query = self.shared.statements.sweep.query().bind(encode::limit(most));
        let rows = self.calls.run(query).await?;
        let queues = rows.iter().map(|row| Ok((get(row, 0)?, decode::duration(get(row, 1)?))));
        (rows.len() < most).then(|| queues.collect()).transpose()
    }
}

#[async_trait]
impl WorkerStore for Worker {
    async fn heartbeat(&self, phase: u8) -> Result<Heartbeat> {
        let query = (self.shared.statements.heartbeat.query())
            .bind(Uuid::from(self.info.id))
            .bind(i16::from(phase))
            .bind(encode::limit(FORMAT));
        let rows = self.heartbeats.beat(self.exchanges.bind_acknowledged(query)).await?;
        let row = decode::last(&rows)?;
        self.shared.check_usable(get(row, "needed_format")?)?;
        decode::heartbeat(row)
    }

    async fn exchange(&self, exchange: Arc<Exchange>) -> Result<Reply> {
        let reply = self.exchanges.make(&exchange).await?;
        let with_jobs = if exchange.sweep { self.sweep().await? } else { None };
        Ok(Reply { with_jobs, ..reply })
    }

    async fn wait(&self) -> Hint {
        match &self.listener {
            Some(listener) => listener.wait().await,
            None => std::future::pending().await,
        }
    }

    fn is_crowded(&self) -> bool {
        self.gauge.is_crowded()
    }

    async fn leave(&self, limit: usize) -> Result<Vec<Orphan>> {
        let query = (self.shared.statements.leave.query())
            .bind(Uuid::from(self.info.id))
            .bind(encode::limit(limit));
        // The process may end next, and others should hear of the jobs that it gave back.
        self.calls.hints.flush().await;
        self.calls.run(query).await?.iter().map(decode::orphan).collect()
    }

    async fn describe(&self, details: &str) -> Result<()> {
        let query = self.shared.statements.describe.query().bind(Uuid::from(self.info.id));
        self.calls.run(query.bind(details)).await.map(drop)
    }

    async fn audit(&self, believed: &[JobId]) -> Result<Audit> {
        let query = (self.shared.statements.audit.query())
            .bind(Uuid::from(self.info.id))
            .bind(believed.iter().copied().map(Uuid::from).bind_iter());
        decode::audit(&self.calls.run(query).await?, self.info.id)
    }

    async fn rescue(&self, expired: Option<Expired>, limit: usize) -> Result<Vec<Orphan>> {
        // This call follows each heartbeat, and no job waits for it to start.
        self.gauge.look(&self.calls).await?;
        let Expired { before, longest_lease, dead } =
            expired.unwrap_or(Expired::before(UnixMs::MIN));
        let query = (self.shared.statements.rescue.query())
            .bind(before)
            .bind(encode::millis(longest_lease))
            .bind(dead.into_iter().map(Uuid::from).bind_iter())
            .bind(encode::limit(limit));
        self.calls.run(query).await?.iter().map(decode::orphan).collect()
    }

    async fn settle(&self, settlements: Arc<[Settlement]>) -> Result<Refusals> {
        let query = encode::settlements(self.shared.statements.settle.query(), &*settlements);
        let rows = self.calls.run(query).await?;
        let summary = decode::last(&rows)?;
        self.calls.wake(summary)?;
        decode::refusals(summary)
    }

    async fn cancel_late(&self, keep: Duration, limit: usize) -> Result<usize> {
        let query = self.shared.statements.cancel_late.query().bind(encode::millis(keep));
        let rows = self.calls.run(query.bind(encode::limit(limit))).await?;
        let summary = decode::last(&rows)?;
        self.calls.wake(summary)?;
        Ok(usize::try_from(get::<i64>(summary, "ended")?).unwrap_or(limit))
    }

    async fn prune(&self, limit: usize) -> Result<usize> {
        let query = (self.shared.statements.prune.query())
            .bind(encode::limit(limit))
            .bind(self.spared.lock().ids().iter().copied().map(Uuid::from).bind_iter());
        let rows = self.calls.run(query).await?;
        let summary = decode::last(&rows)?;
        self.calls.wake(summary)?;
        let pruned = usize::try_from(get::<i64>(summary, "pruned")?).unwrap_or(limit);
        // Counting a job that the next call meets again would keep the worker pruning for ever.
        let left_out = self.spared.lock().add(decode::ids(summary, "stuck")?);
        Ok(pruned.saturating_sub(left_out))
    }

    async fn due_schedules(
        &self,
        after: Option<(UnixMs, &str)>,
        by: UnixMs,
        limit: usize,
    ) -> Result<Vec<Schedule>> {
        let query = (self.shared.statements.due_schedules.query())
            .bind(after.map_or(UnixMs::MIN, |(next_at, _)| next_at))
            .bind(after.map(|(_, name)| name))
            .bind(by)
            .bind(encode::limit(limit));
        self.calls.run(query).await?.iter().map(decode::schedule).collect()
    }

    async fn fire(&self, firings: Arc<[Firing]>) -> Result<usize> {
        let jobs = Vec::from_iter(firings.iter().flat_map(|firing| firing.jobs.iter().cloned()));
        let query = encode::jobs(self.shared.statements.fire.query(), &jobs)
            .bind(firings.iter().map(|firing| encode::limit(firing.jobs.len())).bind_iter())
            .bind(firings.iter().map(|firing| firing.schedule.name.as_str()).bind_iter())
            .bind(firings.iter().map(|firing| firing.schedule.timing.as_str()).bind_iter())
            .bind(firings.iter().map(|firing| firing.schedule.next_at).bind_iter())
            .bind(firings.iter().map(|firing| firing.next_at).bind_iter());
        let rows = self.calls.run(query).await?;
        let summary = decode::last(&rows)?;
        self.calls.wake(summary)?;
        Ok(usize::try_from(get::<i64>(summary, "fired")?).unwrap_or(firings.len()))
    }

    async fn add_throughput(&self, ends: Arc<[Throughput]>, oldest: UnixMs) -> Result<()> {
        let query = crate::throughput::encode(self.shared.statements.add_throughput.query(), &ends);
        self.calls.run(query.bind(oldest)).await.map(drop)
    }

    async fn add_stop(&self, stop: &str, keep: usize) -> Result<()> {
        let query = self.shared.statements.add_stop.query().bind(stop).bind(encode::limit(keep));
        self.calls.run(query).await.map(drop)
    }
}
