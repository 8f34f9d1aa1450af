//! Moving what the WAL holds into the database's file, so that the file is the whole store.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ffi};
use winddown_core::{BoxError, Error};

use crate::fault::{Fault, Outcome};
use crate::identity::{Found, Identity, unless_missing};
use crate::locking::{LOCK_WAIT, wait_for_locks_until};

/// Empties the WAL, unless another process has the file open and is in the way.
///
/// That process is not waited for, since it may stay for good, and it empties the WAL when it exits.
/// Each process looks for others only after it has closed its own connections. So of several that
/// exit together, the last to look finds none.
pub(crate) fn flush(
    open: impl Fn() -> Outcome<Connection>,
    identity: &Identity,
    deadline: Instant,
) -> Outcome<()> {
    let (path, wal) = (&identity.database.path, &identity.wal.path);
    let is_empty = || unless_missing(fs::metadata(wal)).map(|wal| wal.is_none_or(|w| w.len() == 0));
    while !is_empty()? {
        let busy = match open().and_then(|own| checkpoint(&own, Instant::now())) {
            Ok(()) => break,
            // A process that closed last has removed it.
            Err(_) if is_empty()? => break,
            Err(fault) if fault.is_busy() => fault,
            Err(fault) => return Err(fault),
        };
        let rest = format!("so part of the store is still in {wal:?}; do not copy the file alone");
        if is_open_elsewhere(path)? {
            let message = format!("another process is using {path:?}, {rest} until it has exited");
            return Err(Error::unavailable(message, busy).into());
        }
        if Instant::now() >= deadline {
            let message = format!("this program has left a transaction open on {path:?}, {rest}");
            return Err(Error::store(message, busy).into());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// After a file has been deleted or replaced: moves the WAL into the database that `connection` has
/// open, wherever that now is. Otherwise a deleted WAL would lose its jobs, and one that is left
/// beside another database would corrupt it.
///
/// `is_open_here` says whether this process has opened a store in the file that is now at a path.
pub(crate) fn salvage(
    connection: &Connection,
    identity: &Identity,
    is_open_here: fn(&Path) -> std::io::Result<bool>,
) -> Result<(), BoxError> {
    let Identity { database, wal, shm } = identity;
    let found = database.find()?;
    // A newcomer shares the old `-shm` or `-wal`, so a checkpoint would take its jobs away.
    let has_newcomer = [wal.find()?, shm.find()?].contains(&Found::Replaced)
        || found == Found::Replaced
            && (is_open_here(&database.path)? || is_open_elsewhere(&database.path)?);
    if has_newcomer {
        return Err("the store has been opened again since".into());
    }
    checkpoint(connection, Instant::now() + LOCK_WAIT)?;
    if found != Found::Same {
        // So that the next store at this path shares nothing with the old connections.
        unless_missing(fs::remove_file(&wal.path))?;
        unless_missing(fs::remove_file(&shm.path))?;
    }
    Ok(())
}

fn checkpoint(connection: &Connection, deadline: Instant) -> Outcome<()> {
    wait_for_locks_until(deadline);
    if connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
        return Err(Fault::of(ffi::SQLITE_BUSY));
    }
    Ok(())
}

/// Every open connection holds a lock on the file, and the system shows those of other processes.
#[cfg(unix)]
fn is_open_elsewhere(path: &Path) -> std::io::Result<bool> {
    use rustix::process::{FlockType, fcntl_getlk};

    // Closing it would drop the locks of this process. This is only reached as a store ends.
    let file = std::mem::ManuallyDrop::new(fs::File::open(path)?);
    Ok(fcntl_getlk(&*file, &FlockType::WriteLock.into())?.is_some())
}

/// The system does not say, and another process is the likely cause.
#[cfg(not(unix))]
fn is_open_elsewhere(_: &Path) -> std::io::Result<bool> {
    Ok(true)
}
