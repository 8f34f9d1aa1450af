//! Writes inside the application's transaction: what all drivers share, and rusqlite's part.

use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;
use winddown_core::store::{Transaction, Write, Written};
use winddown_core::{Error, Result};

use crate::clock::now;
use crate::fault::Outcome;
use crate::format;
use crate::statements::{Driver, Statements};
use crate::store::SqliteStore;
use crate::transition::Transition;

pub(crate) const BEGIN_SAVEPOINT: &str = "SAVEPOINT winddown";
pub(crate) const UNDO_SAVEPOINT: &str = "ROLLBACK TO winddown";
pub(crate) const END_SAVEPOINT: &str = "RELEASE winddown";

const HOW_TO_BEGIN: &str = "TransactionBehavior::Immediate or BEGIN IMMEDIATE";

/// As for a `rusqlite::Transaction`. Fails with [`Error::Invalid`] if no transaction is open.
impl Transaction<SqliteStore> for &Connection {
    type Reply<T: Send + 'static> = Result<T>;

    fn apply<T: Send + 'static>(
        self,
        prepared: Result<(Arc<SqliteStore>, Write)>,
        finish: impl FnOnce(Written) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (store, write) = prepared?;
        write_in(&store, self, &write, HOW_TO_BEGIN).and_then(finish)
    }
}

impl Transaction<SqliteStore> for &rusqlite::Transaction<'_> {
    type Reply<T: Send + 'static> = Result<T>;

    fn apply<T: Send + 'static>(
        self,
        prepared: Result<(Arc<SqliteStore>, Write)>,
        finish: impl FnOnce(Written) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        Transaction::apply(&**self, prepared, finish)
    }
}

/// Makes all of the write or none of it. `how_to_begin` is the advice for the driver's users.
pub(crate) fn write_in(
    store: &SqliteStore,
    connection: &dyn Driver,
    write: &Write,
    how_to_begin: &str,
) -> Result<Written> {
    let path = store.file.path();
    let checked = || {
        if Path::new(&format::file(connection)?) != path {
            let message = format!("this transaction is not on the queue's file; open {path:?}");
            return Err(Error::Invalid(message).into());
        }
        // The write would commit by itself, apart from what it belongs with.
        if !connection.in_transaction()? {
            let message =
                format!("the connection is not in a transaction; begin one, with {how_to_begin}");
            return Err(Error::Invalid(message).into());
        }
        store.file.check()?;
        all_or_none(connection, write)
    };
    checked().map_err(|fault| {
        if !fault.is_busy() {
            return fault.into_error(path);
        }
        // Only a deferred transaction can lack the write lock.
        let message = format!(
            "{path:?} is locked, or has changed since this transaction read it; roll back, and \
             begin with {how_to_begin}"
        );
        Error::unavailable(message, fault)
    })
}

fn all_or_none(connection: &dyn Driver, write: &Write) -> Outcome<Written> {
    // Takes the write lock before anything is read, since only then does SQLite wait for it.
    connection.run("UPDATE winddown_meta SET version = version WHERE false", [])?;
    connection.run(BEGIN_SAVEPOINT, [])?;
    let written = make(connection, write);
    if written.is_err() {
        // Some faults roll back the whole transaction, and the savepoint with it.
        if !connection.in_transaction()? {
            return written;
        }
        connection.run(UNDO_SAVEPOINT, [])?;
    }
    connection.run(END_SAVEPOINT, [])?;
    written
}

fn make(connection: &dyn Driver, write: &Write) -> Outcome<Written> {
    format::require_usable(connection)?;
    Transition::run(connection, now(), |transition| match write {
        Write::Enqueue(new) => transition.enqueue(new).map(Written::Enqueued),
        Write::Send(message) => transition.send(message).map(Written::Sent),
        Write::Settle(settlement) if transition.settle(settlement)? => Ok(Written::Settled),
        Write::Settle(_) => Err(Error::Stale.into()),
    })
}
