use std::sync::Arc;

use futures_util::future::BoxFuture;
use sqlx::postgres::PgRow;
use sqlx::{Connection, Executor, PgConnection, Postgres};
use winddown_core::store::{Transaction, Write, Written};
use winddown_core::{Error, Result};

use crate::decode::{self, get};
use crate::enqueue::{self, Enqueued, Owner};
use crate::sql::Query;
use crate::store::PostgresStore;
use crate::{encode, error, mail};

/// The transaction must be on the store's database. After an error it can only roll back, and
/// that includes [`Error::Stale`].
impl<'a> Transaction<PostgresStore> for &'a mut sqlx::Transaction<'_, Postgres> {
    type Reply<T: Send + 'static> = BoxFuture<'a, Result<T>>;

    fn apply<T: Send + 'static>(
        self,
        prepared: Result<(Arc<PostgresStore>, Write)>,
        finish: impl FnOnce(Written) -> Result<T> + Send + 'static,
    ) -> Self::Reply<T> {
        <&mut PgConnection>::apply(self, prepared, finish)
    }
}

/// As for a `sqlx::Transaction`. Fails with [`Error::Invalid`] if no transaction is open.
impl<'a> Transaction<PostgresStore> for &'a mut PgConnection {
    type Reply<T: Send + 'static> = BoxFuture<'a, Result<T>>;

    fn apply<T: Send + 'static>(
        self,
        prepared: Result<(Arc<PostgresStore>, Write)>,
        finish: impl FnOnce(Written) -> Result<T> + Send + 'static,
    ) -> Self::Reply<T> {
        Box::pin(async move {
            let (store, write) = prepared?;
            apply(self, &store, write).await.and_then(finish)
        })
    }
}

async fn apply(
    connection: &mut PgConnection,
    store: &PostgresStore,
    write: Write,
) -> Result<Written> {
    require_transaction(connection).await?;
    let statements = &store.shared.statements;
    match write {
        Write::Enqueue(jobs) => {
            let query = enqueue::query(statements, &jobs, Owner::Application);
            let enqueued = Enqueued::read(&run(connection, query).await?)?;
            store.hints.add(enqueued.transaction, enqueued.queues(&jobs));
            Ok(Written::Enqueued(enqueued.collisions))
        }
        Write::Send(message) => {
            let query = mail::send(statements, &message, Owner::Application);
            let rows = run(connection, query).await?;
            let row = decode::last(&rows)?;
            store.hints.add(get(row, 0)?, decode::woken(row)?.iter().map(String::as_str));
            mail::delivery(row).map(Written::Sent)
        }
        Write::Settle(settlement) => {
            let query = statements.settle_in_transaction.query();
            let rows = run(connection, encode::settlements(query, &[settlement])).await?;
            let row = decode::last(&rows)?;
            let queues: Vec<String> = get(row, 1)?;
            store.hints.add(get(row, 0)?, queues.iter().map(String::as_str));
            Ok(Written::Settled)
        }
    }
}

/// Uses the unnamed statement, which is safe in a transaction whatever pooler it goes through.
async fn run(connection: &mut PgConnection, query: Query) -> Result<Vec<PgRow>> {
    query.persistent(false).fetch_all(connection).await.map_err(error::call)
}

/// Outside a transaction, the write would commit by itself, apart from what it belongs with.
async fn require_transaction(connection: &mut PgConnection) -> Result<()> {
    const NO_TRANSACTION: &str = "25P01";
    if connection.is_in_transaction() {
        return Ok(());
    }
    // sqlx knows only of those that it began, so the server is asked.
    match connection.execute("SAVEPOINT winddown; RELEASE winddown").await {
        Err(error) if error::code(&error).as_deref() == Some(NO_TRANSACTION) => {
            Err(Error::Invalid("the connection is not in a transaction; begin one".to_owned()))
        }
        result => result.map(drop).map_err(error::call),
    }
}
