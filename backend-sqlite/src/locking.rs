//! Taking SQLite's locks, and how long to wait for them.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::fault::{Fault, Outcome};
use crate::statements::Statements;

/// How long a call waits for another connection's lock. It counts from when the call was made, so
/// that calls held up by one lock do not add up their waits and miss their callers' deadlines.
pub(crate) const LOCK_WAIT: Duration = Duration::from_secs(2);

/// How long a write goes on waiting while the lock only passes from one busy writer to the next.
const CROWDED_WAIT: Duration = Duration::from_secs(30);

/// A transaction that could go on ends with the job that brings the entries and parents that it has
/// dealt with to this many, so that others get the lock.
pub(crate) const MOST_ROWS: i64 = 20_000;

/// How long each step of opening the store waits.
const OPENING_WAIT: Duration = Duration::from_secs(10);

static EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// When this thread's present call stops waiting for locks. The busy handler can take no argument.
    static GIVE_UP_AT: Cell<Instant> = Cell::new(Instant::now() + LOCK_WAIT);
}

/// Ends the waits for the write lock, since an exit waits for the calls that are under way.
pub(crate) fn stop_waiting() {
    EXITING.store(true, Ordering::Relaxed);
}

/// Sets when this thread's busy handler gives up.
pub(crate) fn wait_for_locks_until(deadline: Instant) {
    GIVE_UP_AT.set(deadline);
}

/// A connection's busy handler. SQLite's own backs off to 100 ms, and so loses to every busier
/// process.
pub(crate) fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    // A call that was held up behind others still gets a fair chance.
    tries < 50 || Instant::now() < GIVE_UP_AT.get()
}

/// Takes the write lock. Each commit by another connection shows that the lock is not stuck, and
/// starts the wait afresh.
pub(crate) fn begin(connection: &Connection) -> Outcome<Transaction<'_>> {
    let began = Instant::now();
    // Makes the busy handler give up soon, so that commits can be looked for in between.
    let mut give_up_at = GIVE_UP_AT.replace(began);
    let mut last_commit: Option<(i64,)> = None;
    loop {
        let begun = Transaction::new_unchecked(connection, TransactionBehavior::Immediate);
        let busy = match begun.map_err(Fault::from) {
            Err(fault) if fault.is_busy() => fault,
            result => return result,
        };
        let commit = connection.first("PRAGMA data_version", [])?;
        if last_commit.is_some() && last_commit != commit {
            give_up_at = (Instant::now() + LOCK_WAIT).min(began + CROWDED_WAIT);
        }
        last_commit = commit;
        if Instant::now() >= give_up_at || EXITING.load(Ordering::Relaxed) {
            return Err(busy);
        }
    }
}

/// Repeats a step of opening the store for as long as it meets a lock, up to a limit.
pub(crate) fn patiently<T>(mut step: impl FnMut() -> Outcome<T>) -> Outcome<T> {
    let began = Instant::now();
    loop {
        match step() {
            Err(fault) if fault.is_busy() && began.elapsed() < OPENING_WAIT => {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}
