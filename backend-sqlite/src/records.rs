//! Workers' records: listing them, finding the dead, and collecting the jobs that those hold.

use std::time::Duration;

use rusqlite::{Connection, params};
use winddown_core::WorkerId;
use winddown_core::store::{Orphan, StoredWorker, UnixMs, WorkerInfo};

use crate::fault::Outcome;
use crate::lease::Leases;
use crate::rows::{self, Id};
use crate::statements::integer;

/// The live records, with what their lock files add.
pub(crate) fn list(connection: &Connection, leases: &Leases) -> Outcome<Vec<StoredWorker>> {
    let mut live = connection.prepare_cached(include_str!("sql/live_workers.sql"))?;
    let workers = live.query_and_then([], |row| {
        let names = |column| {
            rows::text(row, column).map(|names| names.split('\n').map(String::from).collect())
        };
        let info = WorkerInfo {
            id: WorkerId::from_bytes(row.get(0)?),
            name: rows::text(row, 1)?,
            lease: Duration::from_millis(row.get::<_, i64>(2)?.unsigned_abs()),
            queues: names(3)?,
            kinds: names(4)?,
            details: rows::text(row, 5)?,
        };
        let (sign, joined_at) = (leases.read(info.id)?, row.get(6)?);
        Ok(StoredWorker {
            info,
            joined_at,
            renewed_at: sign.renewed_at.max(joined_at),
            phase: sign.phase,
            jobs: row.get::<_, i64>(8)?.unsigned_abs(),
            stop_requested: row.get(7)?,
        })
    })?;
    workers.collect()
}

/// The live records whose workers are dead or out of lease, and whether each was stopping.
pub(crate) fn dead(
    connection: &Connection,
    leases: &Leases,
    expired_before: Option<UnixMs>,
) -> Outcome<Vec<(WorkerId, bool)>> {
    let mut live =
        connection.prepare_cached("SELECT id, lease FROM winddown_workers WHERE NOT gone")?;
    let mut dead = Vec::new();
    for record in live.query_map([], |row| row.try_into())? {
        let (id, lease): (Id, i64) = record?;
        let sign = leases.read(WorkerId::from_bytes(id))?;
        if sign.is_dead(lease, expired_before) {
            dead.push((WorkerId::from_bytes(id), sign.phase > 0));
        }
    }
    Ok(dead)
}

pub(crate) fn mark_gone(connection: &Connection, worker: WorkerId, stopping: bool) -> Outcome<()> {
    let mark = "UPDATE winddown_workers SET gone = 1, stopping = ?2 WHERE id = ?1";
    connection.prepare_cached(mark)?.execute(params![worker.as_bytes(), stopping])?;
    Ok(())
}

/// Of one gone worker or of all: the jobs that they hold, and those deleted for holding none.
pub(crate) fn collect(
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
