//! Each job's journal, with a row for each entry.

use rusqlite::Connection;
use winddown_core::store::Entry;

use crate::fault::Outcome;
use crate::statements::Statements;

/// Returns false if the entry is stale.
pub(crate) fn append(connection: &Connection, entry: &Entry) -> Outcome<bool> {
    let Entry { job, token, text, replaces, advanced } = entry;
    let held =
        "SELECT seq, entries FROM winddown_jobs WHERE id = ?1 AND worker = ?2 AND exchange = ?3";
    let held: Option<(i64, i64)> =
        connection.first(held, (job.as_bytes(), token.worker.as_bytes(), token.exchange))?;
    let Some((seq, entries)) = held else { return Ok(false) };
    if *replaces {
        connection.run("DELETE FROM winddown_journal WHERE job = ?1", [seq])?;
    }
    let number = if *replaces { 1 } else { entries.saturating_add(1) };
    let add = "REPLACE INTO winddown_journal (job, number, entry) VALUES (?1, ?2, ?3)";
    connection.run(add, (seq, number, text))?;
    connection.run(include_str!("sql/count_entry.sql"), (seq, number, advanced))?;
    Ok(true)
}

/// The entries of the job with this `seq`, which is `None` if its row says that it has none.
pub(crate) fn read(connection: &Connection, seq: Option<i64>) -> rusqlite::Result<Vec<String>> {
    let Some(seq) = seq else { return Ok(Vec::new()) };
    let read = "SELECT entry FROM winddown_journal WHERE job = ?1 ORDER BY number";
    // Text that is not UTF-8 must not fail the claim of every job beside it.
    let text = |row: &rusqlite::Row<'_>| {
        Ok(String::from_utf8_lossy(row.get_ref(0)?.as_bytes()?).into_owned())
    };
    connection.prepare_cached(read)?.query_map([seq], text)?.collect()
}
