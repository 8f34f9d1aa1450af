//! Each job's journal, with a row for each entry.

use rusqlite::Connection;
use winddown_core::store::Entry;

use crate::cells::Maybe;
use crate::fault::Outcome;
use crate::statements::{Driver, Statements, integer};

/// Returns false if the entry is stale.
pub(crate) fn append(connection: &Connection, entry: &Entry) -> Outcome<bool> {
    let Entry { job, token, text, replaces, advanced } = entry;
    let held =
        "SELECT seq, entries FROM winddown_jobs WHERE id = ?1 AND worker = ?2 AND exchange = ?3";
    let held: Option<(i64, i64)> =
        connection.first(held, (job.as_bytes(), token.worker.as_bytes(), token.exchange))?;
    let Some((seq, entries)) = held else { return Ok(false) };
    if *replaces {
        connection.run("DELETE FROM winddown_journal WHERE unlikely(job = ?1)", [seq])?;
    }
    let number = if *replaces { 1 } else { entries.saturating_add(1) };
    let add = "REPLACE INTO winddown_journal (job, number, entry) VALUES (?1, ?2, ?3)";
    connection.run(add, (seq, number, text))?;
    connection.run(include_str!("sql/count_entry.sql"), (seq, number, advanced))?;
    Ok(true)
}

/// Adds an entry for the job with this `seq`, which no worker holds.
pub(crate) fn add(connection: &dyn Driver, seq: i64, text: &str) -> Outcome<()> {
    // CAST keeps a damaged count in range.
    let count = "UPDATE winddown_jobs SET entries = CAST(entries + 1 AS INTEGER) WHERE seq = ?1";
    connection.run(count, [seq])?;
    connection.run(include_str!("sql/add_entry.sql"), (seq, text)).map(drop)
}

/// The entries of the job with this `seq`, or `None` unless they are all there.
pub(crate) fn read(connection: &Connection, seq: i64, count: i64) -> Outcome<Option<Vec<String>>> {
    if count == 0 {
        return Ok(Some(Vec::new()));
    }
    let read = "SELECT entry FROM winddown_journal WHERE job = ?1 ORDER BY number";
    let entries: Vec<(Maybe<String>,)> = connection.all(read, [seq])?;
    let whole = integer(entries.len()) == count;
    Ok(entries.into_iter().map(|(entry,)| entry.0).collect::<Option<_>>().filter(|_| whole))
}
