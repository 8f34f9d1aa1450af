//! A worker's handle, and the life of its record.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::{Connection, params};
use tokio::sync::{Mutex, Notify, watch};
use winddown_core::store::{
    Exchange, Firing, Heartbeat, Orphan, Refusals, Reply, Schedule, Settlement, StoredWorker,
    Throughput, UnixMs, WorkerInfo, WorkerStore, millis,
};
use winddown_core::{JobId, Result, WorkerId};

use crate::database::{Database, Outcome, Statements, integer, now, write};
use crate::exchange::Exchanging;
use crate::lease::{Lease, Leases};
use crate::rows::Id;
use crate::{SqliteStore, jobs, rows, schedules, transition};

pub(crate) struct SqliteWorker {
    info: Arc<WorkerInfo>,
    lease: Arc<Lease>,
    leases: Leases,
    writer: Database,
    /// For heartbeats alone. A reader never waits for the write lock.
    reader: Database,
    enqueued_here: Mutex<watch::Receiver<()>>,
    changed_elsewhere: Arc<Notify>,
}

impl SqliteWorker {
    pub(crate) async fn join(store: &SqliteStore, info: Arc<WorkerInfo>) -> Result<Self> {
        let leases = Leases::beside(&store.settings.path.to_string_lossy());
        let enqueued_here = Mutex::new(store.enqueued.subscribe());
        let changed_elsewhere = crate::watch::start(&store.settings).await?;
        let reader = Database::open(&store.settings).await?;
        let (worker, folder) = (Arc::clone(&info), leases.clone());
        let join = move |connection: &Connection, now| {
            // The file comes first, because a record without one is a dead worker's.
            let lease = folder.take(worker.id, now)?;
            connection.execute(
                include_str!("sql/insert_worker.sql"),
                params![
                    worker.id.as_bytes(),
                    worker.name,
                    millis(worker.lease),
                    now,
                    worker.queues.join("\n"),
                    worker.kinds.join("\n"),
                    worker.details
                ],
            )?;
            Ok(Arc::new(lease))
        };
        let writer = store.writer.clone();
        let lease = writer.call(move |connection| write(connection, join)).await?;
        Ok(Self { info, lease, leases, writer, reader, enqueued_here, changed_elsewhere })
    }

    async fn write<T: Send + 'static>(
        &self,
        body: impl FnOnce(&Connection, UnixMs) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.writer.call(move |connection| write(connection, body)).await
    }
}

#[async_trait]
impl WorkerStore for SqliteWorker {
    async fn heartbeat(&self, phase: u8) -> Result<Heartbeat> {
        let (id, lease) = (self.info.id, Arc::clone(&self.lease));
        let beat = move |connection: &mut Connection| {
            let now = now();
            lease.renew(phase, now)?;
            let record = "SELECT stop_requested FROM winddown_workers WHERE id = ?1 AND NOT gone";
            let record: Option<(bool,)> = connection.first(record, [id.as_bytes()])?;
            let cancelled: Vec<(Id,)> = match record {
                Some(_) => connection.all(include_str!("sql/cancelling.sql"), [id.as_bytes()])?,
                None => Vec::new(),
            };
            Ok(Heartbeat::builder()
                .live(record.is_some())
                .now(now)
                .cancelled(cancelled.into_iter().map(|(job,)| JobId::from_bytes(job)).collect())
                .stop(record.is_some_and(|(stop,)| stop))
                .maybe_next_tick(schedules::next_tick(connection)?)
                .build())
        };
        self.reader.call(beat).await
    }

    async fn exchange(&self, exchange: Arc<Exchange>) -> Result<Reply> {
        let worker = Arc::clone(&self.info);
        self.write(move |connection, now| {
            Exchanging { connection, worker: &worker, exchange: &exchange, now }.run()
        })
        .await
    }

    async fn wait(&self) {
        let mut enqueued_here = self.enqueued_here.lock().await;
        tokio::select! {
            Ok(()) = enqueued_here.changed() => {}
            () = self.changed_elsewhere.notified() => {}
        }
    }

    async fn leave(&self, limit: usize) -> Result<Vec<Orphan>> {
        let (id, leases) = (self.info.id, self.leases.clone());
        let leave = move |connection: &mut Connection| {
            let (orphans, deleted) = write(connection, |connection, _| {
                mark_gone(connection, id, true)?;
                collect(connection, Some(id), limit)
            })?;
            deleted.into_iter().try_for_each(|worker| leases.remove(worker))?;
            Ok(orphans)
        };
        self.writer.call(leave).await
    }

    async fn rescue(&self, expired_before: Option<UnixMs>, limit: usize) -> Result<Vec<Orphan>> {
        let leases = self.leases.clone();
        let rescue = move |connection: &mut Connection| {
            // Mostly all are alive, which is found without the write lock.
            let any_gone = "SELECT 1 FROM winddown_workers WHERE gone";
            if dead(connection, &leases, expired_before)?.is_empty()
                && !connection.prepare_cached(any_gone)?.exists([])?
            {
                return Ok(Vec::new());
            }
            let (orphans, deleted) = write(connection, |connection, _| {
                for (worker, stopping) in dead(connection, &leases, expired_before)? {
                    mark_gone(connection, worker, stopping)?;
                }
                collect(connection, None, limit)
            })?;
            deleted.into_iter().try_for_each(|worker| leases.remove(worker))?;
            Ok(orphans)
        };
        self.writer.call(rescue).await
    }

    async fn settle(&self, settlements: Arc<[Settlement]>) -> Result<Refusals> {
        let stale =
            self.write(move |connection, now| transition::settle(connection, &settlements, now));
        Ok(Refusals::builder().stale(stale.await?).build())
    }

    async fn prune(&self, limit: usize) -> Result<usize> {
        let leases = self.leases.clone();
        let prune = move |connection: &mut Connection| {
            let known = "SELECT 1 FROM winddown_workers WHERE id = ?1";
            for worker in leases.old()? {
                if !connection.prepare_cached(known)?.exists([worker.as_bytes()])? {
                    leases.remove(worker)?;
                }
            }
            jobs::prune(connection, integer(limit))
        };
        self.writer.call(prune).await
    }

    async fn due_schedules(&self, by: UnixMs, limit: usize) -> Result<Vec<Schedule>> {
        self.writer.call(move |connection| schedules::due(connection, by, limit)).await
    }

    async fn fire(&self, firing: Arc<Firing>) -> Result<bool> {
        self.write(move |connection, now| schedules::fire(connection, &firing, now)).await
    }

    async fn add_throughput(&self, ends: Arc<[Throughput]>, oldest: UnixMs) -> Result<()> {
        self.write(move |connection, _| crate::throughput::add(connection, &ends, oldest)).await
    }
}

/// The live records, with what their lock files add.
pub(crate) fn list(connection: &Connection, leases: &Leases) -> Outcome<Vec<StoredWorker>> {
    let mut live = connection.prepare_cached(include_str!("sql/live_workers.sql"))?;
    let workers = live.query_and_then([], |row| {
        let names = |column| {
            rows::text(row, column).map(|names| names.split('\n').map(String::from).collect())
        };
        let info = WorkerInfo::builder()
            .id(WorkerId::from_bytes(row.get(0)?))
            .name(rows::text(row, 1)?)
            .lease(Duration::from_millis(row.get::<_, i64>(2)?.unsigned_abs()))
            .queues(names(3)?)
            .kinds(names(4)?)
            .details(rows::text(row, 5)?)
            .build();
        let (sign, joined_at) = (leases.read(info.id)?, row.get(6)?);
        Ok(StoredWorker::builder()
            .info(info)
            .joined_at(joined_at)
            .renewed_at(sign.renewed_at.max(joined_at))
            .phase(sign.phase)
            .stop_requested(row.get(7)?)
            .jobs(row.get::<_, i64>(8)?.unsigned_abs())
            .build())
    })?;
    workers.collect()
}

/// The live records whose workers are dead or out of lease, and whether each was stopping.
fn dead(
    connection: &Connection,
    leases: &Leases,
    expired_before: Option<UnixMs>,
) -> Outcome<Vec<(WorkerId, bool)>> {
    let mut live =
        connection.prepare_cached("SELECT id, lease_ms FROM winddown_workers WHERE NOT gone")?;
    let mut dead = Vec::new();
    for record in live.query_map([], |row| row.try_into())? {
        let (id, lease_ms): (Id, i64) = record?;
        let sign = leases.read(WorkerId::from_bytes(id))?;
        let lease_end = sign.renewed_at.saturating_add(lease_ms);
        if !sign.alive || expired_before.is_some_and(|before| lease_end < before) {
            dead.push((WorkerId::from_bytes(id), sign.phase > 0));
        }
    }
    Ok(dead)
}

fn mark_gone(connection: &Connection, worker: WorkerId, stopping: bool) -> Outcome<()> {
    let mark = "UPDATE winddown_workers SET gone = 1, stopping = ?2 WHERE id = ?1";
    connection.prepare_cached(mark)?.execute(params![worker.as_bytes(), stopping])?;
    Ok(())
}

/// Of one gone worker or of all: the jobs that they hold, and those deleted for holding none.
fn collect(
    connection: &Connection,
    only: Option<WorkerId>,
    limit: usize,
) -> Outcome<(Vec<Orphan>, Vec<WorkerId>)> {
    let (only, limit) = (only.as_ref().map(WorkerId::as_bytes), integer(limit));
    let mut orphans = connection.prepare_cached(include_str!("sql/orphans.sql"))?;
    let orphans =
        orphans.query_map(params![only, limit], rows::orphan)?.collect::<Result<_, _>>()?;
    let mut delete = connection.prepare_cached(include_str!("sql/delete_workers.sql"))?;
    let deleted = delete.query_map([only], |row| row.get(0).map(WorkerId::from_bytes))?;
    Ok((orphans, deleted.collect::<Result<_, _>>()?))
}
