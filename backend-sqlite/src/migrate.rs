use std::time::{Duration, Instant};

use rusqlite::{Connection, ffi};
use winddown_core::Error;

use crate::database::{Outcome, Statements, write};

/// Each records its own number in `winddown_meta`. A released one is never edited.
const MIGRATIONS: &[&str] = &[include_str!("../migrations/1.sql")];

const LOCK_WAIT: Duration = Duration::from_secs(10);

/// The SQL that sets up a store, for another migration tool to run.
///
/// The first script makes format 1 from nothing, the second would make format 2 from that, and so
/// on. Run each once, in order, in a transaction.
pub fn migrations() -> &'static [&'static str] {
    MIGRATIONS
}

/// Puts the file in WAL mode and brings its tables up to date. Returns its full path.
pub(crate) fn prepare(connection: &mut Connection, verify_only: bool) -> Outcome<String> {
    let began = Instant::now();
    loop {
        match try_prepare(connection, verify_only) {
            // Switching to WAL fails on a lock at once, without calling the busy handler.
            Err(fault) if fault.is_busy() && began.elapsed() < LOCK_WAIT => {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}

fn try_prepare(connection: &mut Connection, verify_only: bool) -> Outcome<String> {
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
    let behind = pending(connection, &path)?.len();
    if verify_only && behind > 0 {
        return Err(Error::not_migrated(format!("{path:?}"), MIGRATIONS.len() - behind).into());
    }
    let mode: String = connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
    if mode != "wal" {
        let message = format!("{path:?} cannot use SQLite's WAL mode; put it on a local disk");
        return Err(Error::Incompatible(message).into());
    }
    if behind > 0 {
        write(connection, |connection, _| {
            // Another process may have got the lock first.
            let mut migrations = pending(connection, &path)?.iter();
            Ok(migrations.try_for_each(|sql| connection.execute_batch(sql))?)
        })?;
    }
    Ok(path)
}

fn pending(connection: &Connection, path: &str) -> Outcome<&'static [&'static str]> {
    // `table_exists` would answer from a cached schema, and miss another process's migration.
    if !connection.any("SELECT 1 FROM sqlite_schema WHERE name = 'winddown_meta'", [])? {
        return Ok(MIGRATIONS);
    }
    let read = "SELECT format, oldest_format FROM winddown_meta";
    let (format, oldest): (u16, u16) = connection.query_row(read, [], |row| row.try_into())?;
    if usize::from(oldest) > MIGRATIONS.len() {
        let known = MIGRATIONS.len();
        return Err(Error::Incompatible(format!(
            "{path:?} holds winddown's format {format}, and this release knows only up to {known}; \
             upgrade winddown"
        ))
        .into());
    }
    Ok(MIGRATIONS.get(format.into()..).unwrap_or_default())
}
