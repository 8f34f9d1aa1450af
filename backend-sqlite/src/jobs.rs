//! Reading, counting and pruning jobs.

use rusqlite::{Connection, params};
use winddown_core::JobId;
use winddown_core::store::{Count, StoredJob, UnixMs};

use crate::database::{Outcome, Statements, integer, now, write};
use crate::{rows, watch};

pub(crate) fn read(connection: &Connection, id: JobId, now: UnixMs) -> Outcome<Option<StoredJob>> {
    let mut read = connection.prepare_cached(include_str!("sql/read_job.sql"))?;
    let mut found = read.query(params![id.as_bytes(), now])?;
    found.next()?.map(|row| rows::stored_job(id, row)).transpose()
}

pub(crate) fn count(connection: &Connection) -> Outcome<Vec<Count>> {
    let mut count = connection.prepare_cached(include_str!("sql/count_jobs.sql"))?;
    let counts = count.query_and_then([now()], |row| {
        let (state, jobs) = (rows::text(row, 1)?.parse()?, row.get::<_, i64>(2)?.unsigned_abs());
        Ok(Count::builder().queue(rows::text(row, 0)?).state(state).jobs(jobs).build())
    })?;
    counts.collect()
}

pub(crate) fn prune(connection: &mut Connection, limit: i64) -> Outcome<usize> {
    // Mostly there is nothing to prune, which is found without the write lock.
    if !connection.any(include_str!("sql/any_to_prune.sql"), [now()])? {
        return Ok(0);
    }
    write(connection, |connection, now| {
        // Deleting the highest `seq` lets a new job take it unnoticed.
        watch::wake_workers(connection)?;
        let pinned = connection.run(include_str!("sql/pin.sql"), [now, limit])?;
        // Only the rest of the jobs just looked at, since those after them may be parents too.
        let rest = limit - integer(pinned);
        let deleted = connection.run(include_str!("sql/prune.sql"), [now, rest])?;
        let windows = connection.run(include_str!("sql/prune_windows.sql"), [now, limit])?;
        Ok(windows.max(pinned + deleted))
    })
}
