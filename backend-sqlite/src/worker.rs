//! A worker's handle, and the life of its record.

use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::{Connection, params};
use tokio::sync::{Mutex, Notify, watch};
use winddown_core::Result;
use winddown_core::store::{
    Exchange, Heartbeat, Orphan, Refusals, Reply, Settlement, UnixMs, WorkerId, WorkerInfo,
    WorkerStore, millis,
};

use crate::database::{Database, Outcome, now, write};
use crate::exchange::Exchanging;
use crate::lease::{Lease, Leases};
use crate::{SqliteStore, jobs, rows};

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
        let join = move |connection: &Connection, _| {
            // The file comes first, because a record without one is a dead worker's.
            let lease = folder.take(worker.id)?;
            let insert = "INSERT INTO winddown_workers (id, name, lease_ms) VALUES (?1, ?2, ?3)";
            connection.execute(
                insert,
                params![worker.id.as_bytes(), worker.name, millis(worker.lease)],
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
    async fn heartbeat(&self, stopping: bool) -> Result<Heartbeat> {
        let (id, lease) = (self.info.id, Arc::clone(&self.lease));
        let beat = move |connection: &mut Connection| {
            let now = now();
            lease.renew(stopping)?;
            let live = "SELECT 1 FROM winddown_workers WHERE id = ?1 AND NOT gone";
            let live = connection.prepare_cached(live)?.exists([id.as_bytes()])?;
            Ok(Heartbeat::builder().live(live).now(now).build())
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
        let stale = self.write(move |connection, now| jobs::settle(connection, &settlements, now));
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
            jobs::prune(connection, limit.try_into().unwrap_or(i64::MAX))
        };
        self.writer.call(prune).await
    }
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
        let (id, lease_ms): ([u8; 16], i64) = record?;
        let sign = leases.read(WorkerId::from_bytes(id))?;
        let expired =
            |at: UnixMs| expired_before.is_some_and(|end| at.saturating_add(lease_ms) < end);
        if sign.renewed_at.is_none_or(expired) {
            dead.push((WorkerId::from_bytes(id), sign.stopping));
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
    let (only, limit) =
        (only.as_ref().map(WorkerId::as_bytes), limit.try_into().unwrap_or(i64::MAX));
    let mut orphans = connection.prepare_cached(include_str!("sql/orphans.sql"))?;
    let orphans =
        orphans.query_map(params![only, limit], rows::orphan)?.collect::<Result<_, _>>()?;
    let mut delete = connection.prepare_cached(include_str!("sql/delete_workers.sql"))?;
    let deleted = delete.query_map([only], |row| row.get(0).map(WorkerId::from_bytes))?;
    Ok((orphans, deleted.collect::<Result<_, _>>()?))
}
