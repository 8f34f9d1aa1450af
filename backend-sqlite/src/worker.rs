//! A worker's handle on the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, params};
use winddown_core::store::{
    Audit, Exchange, Expired, Firing, Heard, Heartbeat, Hint, Orphan, Refusals, Reply, Schedule,
    Settlement, Throughput, UnixMs, WorkerInfo, WorkerStore, millis,
};
use winddown_core::{JobId, Result, WorkerId};

use crate::clock::now;
use crate::database::{Database, write};
use crate::fault::Outcome;
use crate::file::StoreFile;
use crate::late::LateJobs;
use crate::lease::{Lease, Leases};
use crate::prune::Pruner;
use crate::records::{self, collect, dead, mark_gone};
use crate::rows::Id;
use crate::statements::Statements;
use crate::transition::Transition;
use crate::{exchange, format, inbox, schedules};

/// The phase of a stop in which it cuts its jobs short.
const CANCELLING: u8 = 2;

pub(crate) struct SqliteWorker {
    info: Arc<WorkerInfo>,
    lease: Arc<Mutex<Lease>>,
    leases: Leases,
    /// The number of the last exchange that saved or claimed something. A record with a lower one has
    /// been restored from a backup. To lose an idle poll harms nothing, so those do not count.
    acknowledged: Arc<AtomicI64>,
    /// Set once a stop is cancelling. Its results then matter more than the order of the inbox.
    hurried: Arc<AtomicBool>,
    pruner: Arc<Mutex<Pruner>>,
    late: Arc<Mutex<LateJobs>>,
    writer: Database,
    /// For heartbeats alone. A reader never waits for the write lock.
    reader: Database,
    heard: Arc<Heard>,
}

impl SqliteWorker {
    pub(crate) async fn join(
        file: &Arc<StoreFile>,
        writer: Database,
        heard: Arc<Heard>,
        info: Arc<WorkerInfo>,
    ) -> Result<Self> {
        let leases = Leases::beside(file.path());
        let reader = Database::open(file).await?;
        let (worker, folder) = (Arc::clone(&info), leases.clone());
        let join = move |connection: &Connection, now| {
            // The file comes first, so that a worker that dies at once is proved dead.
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
            Ok(Arc::new(Mutex::new(lease)))
        };
        let lease = writer.call(move |connection| write(connection, join)).await?;
        let (acknowledged, hurried, pruner, late) = Default::default();
        Ok(Self { info, lease, leases, acknowledged, hurried, pruner, late, writer, reader, heard })
    }

    async fn write<T: Send + 'static>(
        &self,
        body: impl FnOnce(&Connection, UnixMs) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.writer.call(move |connection| write(connection, body)).await
    }
}

/// The live records whose lock files are missing or from the future, and which have no note of that.
fn needing_notes(connection: &Connection, leases: &Leases) -> Outcome<Vec<WorkerId>> {
    let mut workers = Vec::new();
    for (worker, _) in records::live(connection)? {
        workers.extend(leases.needs_note(worker)?.then_some(worker));
    }
    Ok(workers)
}

#[async_trait]
impl WorkerStore for SqliteWorker {
    async fn heartbeat(&self, phase: u8) -> Result<Heartbeat> {
        let (id, lease) = (self.info.id, Arc::clone(&self.lease));
        self.hurried.fetch_or(phase >= CANCELLING, Ordering::Relaxed);
        // Read before the record, which must then have it.
        let acknowledged = self.acknowledged.load(Ordering::Acquire);
        let beat = move |connection: &mut Connection| {
            // First, so that a worker that is shut out loses its lease, and its jobs come back.
            format::require_usable(connection)?;
            let now = now();
            lease.lock().renew(phase, now)?;
            let read = "SELECT exchange, stop_requested, stop_at, quiet, quiet_requests \
                        FROM winddown_workers WHERE id = ?1 AND NOT gone";
            let mut record: Option<(i64, _, _, _, _)> = connection.first(read, [id.as_bytes()])?;
            if record.take_if(|(exchange, ..)| *exchange < acknowledged).is_some() {
                write(connection, |connection, now| mark_gone(connection, id, true, now))?;
            }
            let cancelled: Vec<(Id,)> = match record {
                Some(_) => {
                    lease.lock().restore(now)?;
                    connection.all(include_str!("sql/cancelling.sql"), [id.as_bytes()])?
                }
                None => Vec::new(),
            };
            Ok(Heartbeat {
                live: record.is_some(),
                now,
                cancelled: cancelled.into_iter().map(|(job,)| JobId::from_bytes(job)).collect(),
                requests: records::requests(
                    record
                        .map(|(_, stop, at, quiet, count)| (stop, at, quiet, count))
                        .unwrap_or_default(),
                ),
                next_tick: schedules::next_tick(connection)?,
            })
        };
        self.reader.call(beat).await
    }

    async fn exchange(&self, exchange: Arc<Exchange>) -> Result<Reply> {
        let (worker, last) = (Arc::clone(&self.info), Arc::clone(&self.acknowledged));
        let hurried = Arc::clone(&self.hurried);
        let make = move |connection: &mut Connection| {
            let (acknowledged, hurried) =
                (last.load(Ordering::Acquire), hurried.load(Ordering::Relaxed));
            let reply = exchange::make(connection, &worker, &exchange, acknowledged, hurried)?;
            let Some(reply) = reply else { return Ok(None) };
            if exchange.entries.len() + exchange.settlements.len() + reply.claimed.len() > 0 {
                last.fetch_max(exchange.number, Ordering::Release);
            }
            Ok(Some(reply))
        };
        inbox::until_made(|| self.writer.call(make.clone())).await
    }

    async fn wait(&self) -> Hint {
        self.heard.wait().await
    }

    async fn leave(&self, limit: usize) -> Result<Vec<Orphan>> {
        let (id, lease) = (self.info.id, Arc::clone(&self.lease));
        let leave = move |connection: &mut Connection| {
            let (orphans, _deleted) = write(connection, |connection, _| {
                let renewed_at = lease.lock().renewed_at()?;
                mark_gone(connection, id, true, renewed_at)?;
                collect(connection, Some(id), limit)
            })?;
            if orphans.is_empty() {
                lease.lock().end()?;
            }
            Ok(orphans)
        };
        self.writer.call(leave).await
    }

    async fn describe(&self, details: &str) -> Result<()> {
        let describe = "UPDATE winddown_workers SET details = ?2 WHERE id = ?1";
        let values = (*self.info.id.as_bytes(), details.to_owned());
        self.write(move |connection, _| connection.run(describe, values).map(drop)).await
    }

    async fn audit(&self, believed: &[JobId]) -> Result<Audit> {
        let (id, believed) = (self.info.id, believed.iter().copied().collect());
        self.writer.read(move |connection| records::audit(connection, id, believed)).await
    }

    async fn rescue(&self, expired: Option<Expired>, limit: usize) -> Result<Vec<Orphan>> {
        let leases = self.leases.clone();
        let rescue = move |connection: &mut Connection| {
            // Mostly all are alive, which is found without the write lock.
            let any_gone = "SELECT 1 FROM winddown_workers WHERE gone";
            if dead(connection, &leases, expired.as_ref())?.is_empty()
                && needing_notes(connection, &leases)?.is_empty()
                && !connection.prepare_cached(any_gone)?.exists([])?
            {
                return Ok(Vec::new());
            }
            let (orphans, deleted) = write(connection, |connection, now| {
                // Under the lock, so that no note is left for a worker that has just left.
                for worker in needing_notes(connection, &leases)? {
                    leases.note(worker, now)?;
                }
                for (worker, sign) in dead(connection, &leases, expired.as_ref())? {
                    mark_gone(connection, worker, sign.phase > 0, sign.renewed_at)?;
                }
                collect(connection, None, limit)
            })?;
            deleted.into_iter().try_for_each(|worker| leases.remove(worker))?;
            Ok(orphans)
        };
        self.writer.call(rescue).await
    }

    async fn settle(&self, settlements: Arc<[Settlement]>) -> Result<Refusals> {
        let hurried = Arc::clone(&self.hurried);
        let settle = move |connection: &mut Connection| {
            let settle = |transition: &mut Transition<'_>| transition.settle_all(&settlements);
            match hurried.load(Ordering::Relaxed) {
                true => Transition::commit(connection, settle).map(Some),
                false => inbox::commit(connection, settle),
            }
        };
        let stale = inbox::until_made(|| self.writer.call(settle.clone())).await?;
        Ok(Refusals { stale, locked: Vec::new() })
    }

    async fn cancel_late(&self, keep: Duration, limit: usize) -> Result<usize> {
        let late = Arc::clone(&self.late);
        let cancel = move |connection: &mut Connection| late.lock().cancel(connection, keep, limit);
        inbox::until_made(|| self.writer.call(cancel.clone())).await
    }

    async fn prune(&self, limit: usize) -> Result<usize> {
        let (leases, pruner) = (self.leases.clone(), Arc::clone(&self.pruner));
        let prune = move |connection: &mut Connection| {
            let known = "SELECT 1 FROM winddown_workers WHERE id = ?1";
            for worker in leases.old()? {
                if !connection.prepare_cached(known)?.exists([worker.as_bytes()])? {
                    leases.remove(worker)?;
                }
            }
            pruner.lock().prune(connection, limit)
        };
        self.writer.call(prune).await
    }

    async fn due_schedules(
        &self,
        after: Option<(UnixMs, &str)>,
        by: UnixMs,
        limit: usize,
    ) -> Result<Vec<Schedule>> {
        let after = after.map(|(next_at, name)| (next_at, name.to_owned()));
        self.writer.call(move |connection| schedules::due(connection, after, by, limit)).await
    }

    async fn fire(&self, firings: Arc<[Firing]>) -> Result<usize> {
        let fire = move |connection: &Connection, now| {
            firings
                .iter()
                .map(|firing| schedules::fire(connection, firing, now).map(usize::from))
                .sum()
        };
        let write = move |connection: &mut Connection| inbox::write(connection, fire);
        inbox::until_made(|| self.writer.call(write.clone())).await
    }

    async fn add_throughput(&self, ends: Arc<[Throughput]>, oldest: UnixMs) -> Result<()> {
        self.write(move |connection, _| crate::throughput::add(connection, &ends, oldest)).await
    }

    async fn add_stop(&self, stop: &str, keep: usize) -> Result<()> {
        let stop = stop.to_owned();
        self.write(move |connection, _| crate::stops::add(connection, &stop, keep)).await
    }
}
