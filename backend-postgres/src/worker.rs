use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::postgres::PgRow;
use winddown_core::Result;
use winddown_core::store::{
    Exchange, Firing, Heartbeat, Orphan, Refusals, Reply, Schedule, Settlement, Throughput, UnixMs,
    WorkerInfo, WorkerStore,
};

use crate::connections::{CLIENT_PATIENCE, Connections, Own};
use crate::decode::{self, get};
use crate::exchange::Exchanges;
use crate::hints::{COMMITTED, Hints};
use crate::listener::Listener;
use crate::session::Route;
use crate::store::Shared;
use crate::uuid::Uuid;
use crate::{encode, migrate};

/// Two for a large exchange, and one each for upkeep and hints, should they all come at once.
const WORK_CONNECTIONS: usize = 4;
/// Below this, a busy machine could be taken for a frozen one.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// One worker's handle, with connections that belong to the runtime that joined.
pub(crate) struct Worker {
    pub(crate) shared: Arc<Shared>,
    pub(crate) info: Arc<WorkerInfo>,
    heartbeats: Own,
    pub(crate) work: Arc<Connections>,
    hints: Hints,
    listener: Option<Listener>,
    pub(crate) exchanges: Exchanges,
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
            migrate::usable_version(&rows, &shared)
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
        Ok(Self { shared, info, heartbeats, work, hints, listener, exchanges: Exchanges::new() })
    }

    /// Wakes the workers of the queues in which a call has made a job claimable.
    pub(crate) fn wake(&self, summary: &PgRow) -> Result<()> {
        self.hints.add(COMMITTED, decode::woken(summary)?.iter().map(String::as_str));
        Ok(())
    }
}

#[async_trait]
impl WorkerStore for Worker {
    async fn heartbeat(&self, phase: u8) -> Result<Heartbeat> {
        let query = (self.shared.statements.heartbeat.query())
            .bind(Uuid::from(self.info.id))
            .bind(i16::from(phase))
            .bind(encode::limit(self.shared.format));
        let rows = self.heartbeats.run(self.exchanges.bind_acknowledged(query)).await?;
        let row = decode::last(&rows)?;
        migrate::check_usable(get(row, "needed_format")?, &self.shared)?;
        decode::heartbeat(row)
    }

    async fn exchange(&self, exchange: Arc<Exchange>) -> Result<Reply> {
        self.make_exchange(&exchange).await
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
