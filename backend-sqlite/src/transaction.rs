//! Writes inside the application's rusqlite transaction.

use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;
use winddown_core::store::{Collision, Transaction, Write};
use winddown_core::{Error, Result};

use crate::clock::now;
use crate::fault::Outcome;
use crate::format;
use crate::statements::Statements;
use crate::store::SqliteStore;
use crate::transition::Transition;

/// As for a `rusqlite::Transaction`. Fails with [`Error::Invalid`] if no transaction is open.
impl Transaction<SqliteStore> for &Connection {
    type Reply<T: Send + 'static> = Result<T>;

    fn apply<T: Send + 'static>(
        self,
        prepared: Result<(Arc<SqliteStore>, Write)>,
        finish: impl FnOnce(Vec<Collision>) -> T + Send + 'static,
    ) -> Result<T> {
        let (store, write) = prepared?;
        let path = store.file.path();
        if self.path().map(Path::new) != Some(path) {
            let message = format!("this transaction is not on the queue's file; open {path:?}");
            return Err(Error::Invalid(message));
        }
        // The write would commit by itself, apart from what it belongs with.
        if self.is_autocommit() {
            let message = "the connection is not in a transaction; begin one, with \
                           TransactionBehavior::Immediate or BEGIN IMMEDIATE";
            return Err(Error::Invalid(message.to_owned()));
        }
        store.file.check().map_err(|fault| fault.into_error(path))?;
        all_or_none(self, &write).map(finish).map_err(|fault| fault.into_error(path))
    }
}

impl Transaction<SqliteStore> for &rusqlite::Transaction<'_> {
    type Reply<T: Send + 'static> = Result<T>;

    fn apply<T: Send + 'static>(
        self,
        prepared: Result<(Arc<SqliteStore>, Write)>,
        finish: impl FnOnce(Vec<Collision>) -> T + Send + 'static,
    ) -> Result<T> {
        Transaction::apply(&**self, prepared, finish)
    }
}

fn all_or_none(connection: &Connection, write: &Write) -> Outcome<Vec<Collision>> {
    connection.execute_batch("SAVEPOINT winddown")?;
    let written = make(connection, write);
    // Some faults roll back the whole transaction, and the savepoint with it.
    if !connection.is_autocommit() {
        let undo = if written.is_err() { "ROLLBACK TO winddown;" } else { "" };
        connection.execute_batch(&format!("{undo} RELEASE winddown"))?;
    }
    written
}

fn make(connection: &Connection, write: &Write) -> Outcome<Vec<Collision>> {
    // Takes the write lock before anything is read, since only then does SQLite wait for it.
    connection.run("UPDATE winddown_meta SET version = version WHERE false", [])?;
    format::require_usable(connection)?;
    Transition::run(connection, now(), |transition| match write {
        Write::Enqueue(new) => transition.enqueue(new),
        Write::Settle(settlement) if transition.settle(settlement)? => Ok(Vec::new()),
        Write::Settle(_) => Err(Error::Stale.into()),
    })
}
