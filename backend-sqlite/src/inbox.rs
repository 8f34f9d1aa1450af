//! The transactions in which jobs are admitted from the inbox.
//!
//! A write that could depend on those jobs admits a batch first. If that leaves more, the transaction
//! ends there and gives `None`, so that others get the write lock, and the caller tries again.

use rusqlite::Connection;
use winddown_core::Result;
use winddown_core::store::UnixMs;

use crate::database::write_again;
use crate::fault::Outcome;
use crate::statements::Statements;
use crate::transition::{BATCH, Transition};

/// The most transactions that one search for a rejected job takes.
const TRIES: usize = 40;

/// Whether there is a job to admit.
pub(crate) fn any(connection: &Connection) -> Outcome<bool> {
    connection.any(include_str!("sql/next_arrival.sql"), [])
}

/// Repeats a call that admits a batch first, until its write is made. Others write in between.
pub(crate) async fn until_made<T, F: Future<Output = Result<Option<T>>>>(
    mut call: impl FnMut() -> F,
) -> Result<T> {
    loop {
        if let Some(value) = call().await? {
            return Ok(value);
        }
    }
}

/// As [`Transition::commit`], once the inbox is empty.
pub(crate) fn commit<T>(
    connection: &mut Connection,
    body: impl Fn(&mut Transition<'_>) -> Outcome<T>,
) -> Outcome<Option<T>> {
    let result = Transition::commit(connection, |transition| transition.after_inbox(&body));
    past_rejection(connection, result)
}

/// As [`write_again`], once the inbox is empty.
pub(crate) fn write<T>(
    connection: &mut Connection,
    body: impl FnOnce(&Connection, UnixMs) -> Outcome<T>,
) -> Outcome<Option<T>> {
    let result = write_again(connection, |connection, now| {
        Transition::run(connection, now, |own| own.after_inbox(|_| body(connection, now)))
    });
    past_rejection(connection, result)
}

/// A rejection may be an admission's and not the caller's. The caller's next try shows which.
pub(crate) fn past_rejection<T>(
    connection: &mut Connection,
    result: Outcome<Option<T>>,
) -> Outcome<Option<T>> {
    match result {
        Err(fault) if fault.is_rejection() && any(connection)? => {
            admit_apart(connection).map(|()| None)
        }
        result => result,
    }
}

/// Admits up to a batch in transactions of their own, since a savepoint cannot contain
/// `RAISE(ROLLBACK)` or a deferred foreign key. A part that is rejected is halved until one job is
/// left.
pub(crate) fn admit_apart(connection: &mut Connection) -> Outcome<()> {
    let (mut size, mut left) = (1, BATCH);
    for _ in 0..TRIES {
        if left == 0 || !any(connection)? {
            break;
        }
        let mut first = None;
        let admitted = write_again(connection, |connection, now| {
            Transition::run(connection, now, |transition| {
                // A job is not at fault for an unblock that it sets off.
                transition.leave_unblocks();
                first = transition.next_arrival()?;
                transition.admit_some(size)
            })
        });
        match (admitted, first) {
            (Ok(_), _) => (left, size) = (left.saturating_sub(size), size * 2),
            (Err(fault), _) if fault.is_rejection() && size > 1 => size /= 2,
            (Err(fault), Some(job)) if fault.is_rejection() => {
                admit_or_set_aside(connection, &job)?;
            }
            (Err(fault), _) => return Err(fault),
        }
    }
    Ok(())
}

/// For a job whose admission has had its whole transaction rejected.
fn admit_or_set_aside(connection: &mut Connection, job: &[u8]) -> Outcome<()> {
    let admitted = write_again(connection, |connection, now| {
        Transition::run(connection, now, |transition| {
            transition.leave_unblocks();
            // Another connection may have dealt with it since.
            if transition.next_arrival()?.as_deref() == Some(job) {
                transition.admit_rejected(job)?;
            }
            Ok(())
        })
    });
    match admitted {
        Err(fault) if fault.is_rejection() => write_again(connection, |connection, now| {
            Transition::run(connection, now, |own| own.reject_arrival(job, &fault))
        }),
        result => result,
    }
}
