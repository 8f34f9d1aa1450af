//! The stored format: creating it in a new store, and keeping out of a file whose own is too new.

use rusqlite::{Connection, ffi};
use winddown_core::Error;

use crate::fault::Outcome;
use crate::locking::{begin, patiently};
use crate::statements::Statements;

/// The format that this release uses.
pub(crate) const CURRENT: usize = 2;

/// Puts the file in WAL mode, and creates the store if there is none. Returns the file's full path
/// and its format, which may be an earlier one.
pub(crate) fn prepare(connection: &Connection, verify_only: bool) -> Outcome<(String, usize)> {
    // Switching to WAL fails on a lock at once, without calling the busy handler.
    patiently(|| try_prepare(connection, verify_only))
}

/// Fails if a later format has shut this release out.
pub(crate) fn require_usable(connection: &Connection) -> Outcome<()> {
    usable_version(connection).map(drop)
}

/// The file's format, if this release is not shut out.
pub(crate) fn usable_version(connection: &Connection) -> Outcome<usize> {
    let mut read = connection.prepare_cached("SELECT version, oldest_usable FROM winddown_meta")?;
    let (version, oldest_usable): (u16, u16) = read.query_row([], |row| row.try_into())?;
    if CURRENT < oldest_usable.into() {
        let place = format!("{:?}", connection.path().unwrap_or_default());
        return Err(Error::too_new(place, oldest_usable.into(), CURRENT).into());
    }
    Ok(version.into())
}

fn try_prepare(connection: &Connection, verify_only: bool) -> Outcome<(String, usize)> {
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
    let found = if has_store(connection)? { usable_version(connection)? } else { 0 };
    if verify_only && found < CURRENT {
        return Err(Error::not_migrated(format!("{path:?}"), found).into());
    }
    let mode: String = connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
    if mode != "wal" {
        let message = format!("{path:?} cannot use SQLite's WAL mode; put it on a local disk");
        return Err(Error::Incompatible(message).into());
    }
    if found == 0 {
        let transaction = begin(connection)?;
        // Another process may have got the lock first.
        if !has_store(&transaction)? {
            transaction.execute_batch(include_str!("schema.sql"))?;
        }
        transaction.commit()?;
    }
    // A file that has only just switched gets its WAL with this read.
    Ok((path, usable_version(connection)?))
}

fn has_store(connection: &Connection) -> Outcome<bool> {
    // `table_exists` would answer from a cached schema, and miss what another process has made.
    connection.any("SELECT 1 FROM sqlite_schema WHERE name = 'winddown_meta'", [])
}
