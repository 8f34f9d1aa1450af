//! Reading and counting jobs.

use std::collections::BTreeMap;

use rusqlite::{Connection, params};
use winddown_core::store::{Count, StoredJob, UnixMs, read_state};
use winddown_core::{JobId, JobState};

use crate::clock::now;
use crate::fault::Outcome;
use crate::rows;

pub(crate) fn read(connection: &Connection, id: JobId, now: UnixMs) -> Outcome<Option<StoredJob>> {
    // The journal is read while this statement is open, and so from the same snapshot.
    let mut read = connection.prepare_cached(include_str!("sql/read_job.sql"))?;
    let mut found = read.query(params![id.as_bytes(), now])?;
    found.next()?.map(|row| rows::stored_job(connection, id, row)).transpose()
}

/// Counts the jobs of the `named` queues, or of all if there are none. No index has a queue's final
/// jobs, so either way it reads every job.
pub(crate) fn count(connection: &Connection, named: &[String]) -> Outcome<Vec<Count>> {
    let mut read = connection.prepare_cached(include_str!("sql/count_jobs.sql"))?;
    let mut jobs = read.query([now()])?;
    let mut queues: BTreeMap<String, BTreeMap<JobState, u64>> =
        named.iter().map(|queue| (queue.clone(), BTreeMap::new())).collect();
    while let Some(row) = jobs.next()? {
        let text = |column| -> rusqlite::Result<_> {
            Ok(String::from_utf8_lossy(row.get_ref(column)?.as_bytes()?))
        };
        let (queue, (state, _)) = (text(0)?, read_state(&text(1)?));
        // `entry` would copy the name for every job.
        match queues.get_mut(&*queue) {
            Some(states) => *states.entry(state).or_default() += 1,
            None if named.is_empty() => drop(queues.insert(queue.into(), [(state, 1)].into())),
            None => {}
        }
    }
    let counts = queues.iter().flat_map(|(queue, states)| {
        let count = move |(&state, &jobs)| Count { queue: queue.clone(), state, jobs };
        states.iter().map(count)
    });
    Ok(counts.collect())
}
