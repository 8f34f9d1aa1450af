//! Leaves each file whole when the process exits. An exit drops no client that is in a static or on
//! another thread, and does not wait for connections that are closing.

use std::sync::OnceLock;
use std::time::Instant;

use winddown_core::{Error, Result};

use crate::file::{FILES, StoreFile};
use crate::locking::{LOCK_WAIT, stop_waiting};
use crate::wal;

/// The process that is to close the files, or `None` if the system refused to arrange that.
static PROCESS: OnceLock<Option<u32>> = OnceLock::new();

/// Arranges for the files to be closed. Only the first call does anything.
pub(crate) fn prepare() -> Result<()> {
    let process = PROCESS.get_or_init(|| {
        winddown_core::store::flush_before_exit(flush_all);
        shutdown_hooks::add_shutdown_hook(close_all).then(std::process::id)
    });
    let refused = || Error::os("arrange to close SQLite", std::io::ErrorKind::OutOfMemory.into());
    process.map(drop).ok_or_else(refused)
}

/// For the report of `run_and_exit`. The stores stay open, since its hook may use them.
fn flush_all(deadline: Instant) -> Vec<Error> {
    let (files, deadline) = (FILES.lock().clone(), deadline.min(Instant::now() + LOCK_WAIT));
    files.iter().filter_map(|file| flush(file, deadline).err()).collect()
}

/// Runs after `main` has returned, or in `process::exit`. Other threads are still running.
extern "C" fn close_all() {
    // A forked process has copies of the connections, but neither their threads nor their locks.
    if PROCESS.get() != Some(&Some(std::process::id())) {
        return;
    }
    stop_waiting();
    let (files, deadline) = (FILES.lock().clone(), Instant::now() + LOCK_WAIT);
    files.iter().for_each(|file| file.close(deadline));
    // There is no one left to tell, and a WAL that stays loses nothing.
    files.iter().for_each(|file| drop(flush(file, deadline)));
}

fn flush(file: &StoreFile, deadline: Instant) -> Result<()> {
    let Some(identity) = file.identity() else { return Ok(()) };
    let flushed = match file.check() {
        Ok(()) => wal::flush(|| file.open(), identity, deadline),
        Err(fault) if file.is_open() => Err(fault),
        // The WAL that it wrote to has gone, as it does with the last connection.
        Err(_) => Ok(()),
    };
    flushed.map_err(|fault| fault.into_error(file.path()))
}
