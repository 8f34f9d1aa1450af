//! Removing jobs, and remembering the ids of those whose enqueue may still be repeated.

use std::collections::HashSet;

use rusqlite::Connection;
use winddown_core::JobId;
use winddown_core::store::{NewJob, REMEMBERED, UnixMs, millis};

use crate::fault::{Fault, Outcome};
use crate::statements::{Statements, ranges};

/// Deletes the jobs with these `seq`s. A trigger removes their journals, long arguments and pins.
///
/// The caller must wake workers, since deleting the highest `seq` lets a new job take it unnoticed.
pub(crate) fn remove(connection: &Connection, seqs: &[i64], now: UnixMs) -> Outcome<()> {
    let mut deleted = 0;
    for (first, last) in ranges(seqs) {
        connection.run(include_str!("sql/remember.sql"), [first, last, now, millis(REMEMBERED)])?;
        deleted += connection.run(include_str!("sql/remove.sql"), [first, last])?;
    }
    if deleted < seqs.len() { Err(Fault::Ignored) } else { Ok(()) }
}

/// Those of the jobs that have been stored before, and removed.
pub(crate) fn remembered(connection: &Connection, jobs: &[NewJob]) -> Outcome<HashSet<JobId>> {
    let ids = jobs.iter().map(|job| job.id.as_bytes());
    let any = "SELECT 1 FROM winddown_removed WHERE id BETWEEN ?1 AND ?2";
    let mut found = HashSet::new();
    // Ids rise, so one look mostly does for all.
    if connection.any(any, (ids.clone().min(), ids.clone().max()))? {
        for id in ids {
            found.extend(connection.any(any, (id, id))?.then_some(JobId::from_bytes(*id)));
        }
    }
    Ok(found)
}
