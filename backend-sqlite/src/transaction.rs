//! Writes inside the application's rusqlite transaction.

use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;
use winddown_core::store::{Transaction, Write};
use winddown_core::{Error, Result};

use crate::database::{Outcome, now};
use crate::{SqliteStore, jobs};

/// Outside a transaction, the write commits by itself.
impl Transaction<SqliteStore> for &Connection {
    type Reply<T: Send + 'static> = Result<T>;

    fn apply<T: Send + 'static>(self, prepared: Result<(Arc<SqliteStore>, Write, T)>) -> Result<T> {
        let (store, write, reply) = prepared?;
        let path = &store.settings.path;
        if self.path().map(Path::new) != Some(path) {
            let message = format!("this transaction is not on the queue's file; open {path:?}");
            return Err(Error::Invalid(message));
        }
        all_or_none(self, &write).map_err(|fault| fault.into_error(path))?;
        Ok(reply)
    }
}

impl Transaction<SqliteStore> for &rusqlite::Transaction<'_> {
    type Reply<T: Send + 'static> = Result<T>;

    fn apply<T: Send + 'static>(self, prepared: Result<(Arc<SqliteStore>, Write, T)>) -> Result<T> {
        Transaction::apply(&**self, prepared)
    }
}

fn all_or_none(connection: &Connection, write: &Write) -> Outcome<()> {
    connection.execute_batch("SAVEPOINT winddown")?;
    let written = match write {
        Write::Enqueue(new) => jobs::insert(connection, new, now()),
        Write::Settle(settlement) => {
            jobs::settle(connection, std::slice::from_ref(settlement), now())
                .and_then(|stale| if stale.is_empty() { Ok(()) } else { Err(Error::Stale.into()) })
        }
        _ => {
            Err(Error::Incompatible("upgrade winddown-sqlite to match winddown-core".into()).into())
        }
    };
    // Some faults roll back the whole transaction, and the savepoint with it.
    if !connection.is_autocommit() {
        let undo = if written.is_err() { "ROLLBACK TO winddown;" } else { "" };
        connection.execute_batch(&format!("{undo} RELEASE winddown"))?;
    }
    written
}
