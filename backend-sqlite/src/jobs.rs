//! Reading, counting and pruning jobs.

use std::collections::BTreeMap;

use rusqlite::{Connection, params};
use winddown_core::store::{Count, StoredJob, UnixMs};
use winddown_core::{JobId, JobState};

use crate::clock::now;
use crate::database::write;
use crate::fault::Outcome;
use crate::statements::{Statements, integer};
use crate::{rows, watch};

/// A prune ends with the job that brings the entries and pins that it removes to this many.
const PRUNE_ROWS: i64 = 20_000;

pub(crate) fn read(connection: &Connection, id: JobId, now: UnixMs) -> Outcome<Option<StoredJob>> {
    // The journal is read while this statement is open, and so from the same snapshot.
    let mut read = connection.prepare_cached(include_str!("sql/read_job.sql"))?;
    let mut found = read.query(params![id.as_bytes(), now])?;
    found.next()?.map(|row| rows::stored_job(connection, id, row)).transpose()
}

pub(crate) fn count(connection: &Connection) -> Outcome<Vec<Count>> {
    let mut read = connection.prepare_cached(include_str!("sql/count_jobs.sql"))?;
    let mut jobs = read.query([now()])?;
    let mut queues: BTreeMap<String, BTreeMap<JobState, u64>> = BTreeMap::new();
    while let Some(row) = jobs.next()? {
        let (queue, state) = (rows::borrowed_text(row, 0)?, rows::state(row, 1)?);
        // `entry` would copy the name for every job.
        match queues.get_mut(&*queue) {
            Some(states) => *states.entry(state).or_default() += 1,
            None => drop(queues.insert(queue.into_owned(), [(state, 1)].into())),
        }
    }
    let counts = queues.iter().flat_map(|(queue, states)| {
        let count = move |(&state, &jobs)| Count { queue: queue.clone(), state, jobs };
        states.iter().map(count)
    });
    Ok(counts.collect())
}

pub(crate) fn prune(connection: &mut Connection, limit: i64) -> Outcome<usize> {
    // Mostly there is nothing to prune, which is found without the write lock.
    if !connection.any(include_str!("sql/any_to_prune.sql"), [now()])? {
        return Ok(0);
    }
    write(connection, |connection, now| {
        // Deleting the highest `seq` lets a new job take it unnoticed.
        watch::wake_workers(connection)?;
        let most = light_enough(connection, now, limit)?;
        let pinned = connection.run(include_str!("sql/pin.sql"), [now, most])?;
        // Only the rest of the jobs just looked at, since those after them may be parents too.
        let rest = most - integer(pinned);
        let deleted = connection.run(include_str!("sql/prune.sql"), [now, rest])?;
        let windows = connection.run(include_str!("sql/prune_windows.sql"), [now, limit])?;
        // A batch that was cut short counts as full, so that the worker comes back at once.
        let left = usize::try_from(limit - most).unwrap_or(0);
        Ok(windows.max(pinned + deleted + left))
    })
}

/// How many jobs one prune may take, up to `limit`, without holding the write lock for long.
fn light_enough(connection: &Connection, now: UnixMs, limit: i64) -> Outcome<i64> {
    let mut rows = 0_i64;
    let weights = connection.all::<(i64,)>(include_str!("sql/prune_weights.sql"), [now, limit])?;
    let last = weights.into_iter().position(|(weight,)| {
        rows = rows.saturating_add(weight);
        rows >= PRUNE_ROWS
    });
    Ok(last.map_or(limit, |last| integer(last + 1)))
}
