//! The stored format: bringing a file up to it, and keeping out of one that is too new.

use rusqlite::{Connection, ffi};
use winddown_core::Error;

use crate::database::{Outcome, Statements, begin};
use crate::open::patiently;

#[cfg(test)]
mod tests;

/// Each records its own number in `winddown_meta`. A released one is never edited.
pub(crate) const SCRIPTS: &[&str] = &[include_str!("../migrations/1.sql")];

/// The SQL that makes one stored format from the one before. See [`migrations`].
#[derive(Clone, Debug)]
pub struct Migration {
    format: usize,
    sql: &'static str,
}

impl Migration {
    /// The format that it makes. The first is 1, which is made from nothing.
    pub fn format(&self) -> usize {
        self.format
    }

    /// Its statements.
    pub fn sql(&self) -> &str {
        self.sql
    }

    /// Whether to run it inside a transaction. So far that is true of all.
    pub fn in_transaction(&self) -> bool {
        true
    }
}

/// The SQL that sets up a store, for another migration tool to run.
///
/// A later release only adds to the list. Run each once, in order; then connect with
/// [`verify_only`](crate::SqliteBuilder::verify_only).
pub fn migrations() -> Vec<Migration> {
    (1..).zip(SCRIPTS).map(|(format, &sql)| Migration { format, sql }).collect()
}

/// Puts the file in WAL mode and runs the `scripts` that it lacks. Returns its full path.
pub(crate) fn prepare(
    connection: &Connection,
    scripts: &[&str],
    verify_only: bool,
) -> Outcome<String> {
    // Switching to WAL fails on a lock at once, without calling the busy handler.
    patiently(|| try_prepare(connection, scripts, verify_only))
}

/// Fails if a later format has shut this release out.
pub(crate) fn require_usable(connection: &Connection) -> Outcome<()> {
    usable_version(connection, SCRIPTS.len()).map(drop)
}

fn try_prepare(connection: &Connection, scripts: &[&str], verify_only: bool) -> Outcome<String> {
    let not_utf8 = || Error::Invalid("the database's path is not UTF-8; rename it".to_owned());
    let path = connection.path().ok_or_else(not_utf8)?.to_owned();
    // SQLite would take a file of one byte for an empty one. Only the length is looked at, because
    // closing the file here would drop the locks that this process's connections hold on it.
    if std::fs::metadata(&path).is_ok_and(|file| file.len() == 1) {
        return Err(
            rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_NOTADB), None).into()
        );
    }
    // Before anything is written, so that a file that is refused stays as it was.
    let behind = pending(connection, scripts)?.len();
    if verify_only && behind > 0 {
        return Err(Error::not_migrated(format!("{path:?}"), scripts.len() - behind).into());
    }
    let mode: String = connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
    if mode != "wal" {
        let message = format!("{path:?} cannot use SQLite's WAL mode; put it on a local disk");
        return Err(Error::Incompatible(message).into());
    }
    if behind > 0 {
        let transaction = begin(connection)?;
        // Another process may have got the lock first.
        for sql in pending(&transaction, scripts)? {
            transaction.execute_batch(sql)?;
        }
        transaction.commit()?;
    }
    // A file that has only just switched gets its WAL with the next read.
    usable_version(connection, scripts.len())?;
    Ok(path)
}

fn pending<'a>(connection: &Connection, scripts: &'a [&'a str]) -> Outcome<&'a [&'a str]> {
    // `table_exists` would answer from a cached schema, and miss another process's migration.
    if !connection.any("SELECT 1 FROM sqlite_schema WHERE name = 'winddown_meta'", [])? {
        return Ok(scripts);
    }
    Ok(scripts.get(usable_version(connection, scripts.len())?..).unwrap_or_default())
}

/// The file's format, if a release whose own is `known` may use it.
fn usable_version(connection: &Connection, known: usize) -> Outcome<usize> {
    let mut read = connection.prepare_cached("SELECT version, oldest_usable FROM winddown_meta")?;
    let (version, oldest_usable): (u16, u16) = read.query_row([], |row| row.try_into())?;
    if known < oldest_usable.into() {
        let place = format!("{:?}", connection.path().unwrap_or_default());
        return Err(Error::too_new(place, oldest_usable.into(), known).into());
    }
    Ok(version.into())
}
