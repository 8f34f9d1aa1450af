//! Workers' records: listing them, finding the dead, and collecting the jobs that those hold.
//!
//! A record whose id has the wrong length is no worker's, and is passed over.

use std::collections::BTreeSet;

use rusqlite::Connection;
use winddown_core::store::{
    Audit, Expired, Orphan, Request, Requests, StoredWorker, UnixMs, WorkerInfo,
};
use winddown_core::{JobId, WorkerId};

use crate::cells::{Lossy, Maybe};
use crate::clock::now;
use crate::fault::Outcome;
use crate::lease::{Leases, Sign};
use crate::rows::{self, Id};
use crate::statements::Statements;

/// The most jobs that an audit gives as unknown.
const MOST_UNKNOWN: usize = 100;

const HELD: &str = include_str!("sql/held_by_worker.sql");

/// The live records, with what their lock files add.
pub(crate) fn list(connection: &Connection, leases: &Leases) -> Outcome<Vec<StoredWorker>> {
    let mut live = connection.prepare_cached(include_str!("sql/live_workers.sql"))?;
    let workers = live.query_and_then([], |row| {
        let text = |column| row.get(column).map(|Lossy(text)| text);
        let names =
            |column| text(column).map(|names| names.split('\n').map(String::from).collect());
        let info = WorkerInfo {
            id: WorkerId::from_bytes(row.get(0)?),
            name: text(1)?,
            lease: rows::duration(row.get(2)?),
            queues: names(3)?,
            kinds: names(4)?,
            details: text(5)?,
        };
        let (sign, joined_at) = (leases.read(info.id)?, row.get(6)?);
        Ok(StoredWorker {
            info,
            joined_at,
            renewed_at: sign.renewed_at.max(now().min(joined_at)),
            phase: sign.phase,
            jobs: row.get::<_, i64>(8)?.unsigned_abs(),
            requests: requests((row.get(7)?, row.get(9)?, row.get(10)?, row.get(11)?)),
        })
    })?;
    workers.collect()
}

pub(crate) fn requests(columns: (bool, Option<UnixMs>, bool, i64)) -> Requests {
    let (stop, stop_at, quiet, quiet_requests) = columns;
    Requests { stop, stop_at, quiet, quiet_requests }
}

pub(crate) fn request(
    connection: &Connection,
    worker: WorkerId,
    request: Request,
) -> Outcome<bool> {
    let (stop, stop_at, quiet) = request.parts();
    let values = (worker.as_bytes(), stop, stop_at, quiet);
    Ok(connection.run(include_str!("sql/request.sql"), values)? > 0)
}

/// The id and the lease of each live record.
pub(crate) fn live(connection: &Connection) -> Outcome<Vec<(WorkerId, i64)>> {
    let live = "SELECT id, lease FROM winddown_workers WHERE NOT gone AND length(id) = 16";
    let live = connection.all(live, [])?;
    Ok(live.into_iter().map(|(id, lease)| (WorkerId::from_bytes(id), lease)).collect())
}

/// The live records whose workers are dead or out of lease.
pub(crate) fn dead(
    connection: &Connection,
    leases: &Leases,
    expired: Option<&Expired>,
) -> Outcome<Vec<(WorkerId, Sign)>> {
    let mut dead = Vec::new();
    for (worker, lease) in live(connection)? {
        let sign = leases.read(worker)?;
        if sign.is_dead(lease, expired) || expired.is_some_and(|it| it.dead.contains(&worker)) {
            dead.push((worker, sign));
        }
    }
    Ok(dead)
}

pub(crate) fn mark_gone(
    connection: &Connection,
    worker: WorkerId,
    stopping: bool,
    renewed_at: UnixMs,
) -> Outcome<()> {
    let values = (worker.as_bytes(), stopping, renewed_at);
    connection.run(include_str!("sql/mark_gone.sql"), values).map(drop)
}

/// Of one gone worker or of all: the jobs that they hold, and those deleted for holding none.
pub(crate) fn collect(
    connection: &Connection,
    only: Option<WorkerId>,
    limit: usize,
) -> Outcome<(Vec<Orphan>, Vec<WorkerId>)> {
    let (only, mut orphans) = (only.as_ref().map(WorkerId::as_bytes), Vec::new());
    let gone: Vec<(Id, Lossy, _, _, _)> =
        connection.all(include_str!("sql/gone_workers.sql"), [only])?;
    let mut held = connection.prepare_cached(HELD)?;
    for (id, Lossy(name), stopping, renewed_at, lease) in gone {
        for claim in held.query_map([id], |row| Ok(rows::held(row)))?.take(limit - orphans.len()) {
            let (worker_name, lease) = (name.clone(), rows::duration(lease));
            orphans.push(Orphan { claim: claim?, worker_name, stopping, renewed_at, lease });
        }
    }
    let deleted: Vec<(Maybe<Id>,)> =
        connection.all(include_str!("sql/delete_workers.sql"), [only])?;
    Ok((orphans, deleted.into_iter().filter_map(|(id,)| id.0.map(WorkerId::from_bytes)).collect()))
}

pub(crate) fn audit(
    connection: &Connection,
    worker: WorkerId,
    mut believed: BTreeSet<JobId>,
) -> Outcome<Audit> {
    let mut read = connection.prepare_cached(HELD)?;
    let (mut held, mut unknown) = (read.query([worker.as_bytes()])?, Vec::new());
    while let Some(row) = held.next()? {
        if !believed.remove(&JobId::from_bytes(row.get(4)?)) && unknown.len() < MOST_UNKNOWN {
            unknown.push(rows::held(row));
        }
    }
    Ok(Audit { missing: believed.into_iter().collect(), unknown })
}
