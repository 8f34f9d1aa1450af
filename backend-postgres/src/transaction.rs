use std::sync::Arc;

use futures_util::future::BoxFuture;
use sqlx::postgres::PgRow;
use sqlx::{Connection, Executor, PgConnection, Postgres};
use winddown_core::store::{Transaction, Write};
use winddown_core::{Error, Result};

use crate::decode::{self, get};
use crate::sql::Query;
use crate::{PostgresStore, encode, error};

/// The transaction must be on the store's database. After an error it can only roll back, and
/// that includes [`Error::Stale`].
impl<'a> Transaction<PostgresStore> for &'a mut sqlx::Transaction<'_, Postgres> {
    type Reply<T: Send + 'static> = BoxFuture<'a, Result<T>>;

    fn apply<T: Send + 'static>(
        self,
        prepared: Result<(Arc<PostgresStore>, Write, T)>,
    ) -> Self::Reply<T> {
        <&mut PgConnection>::apply(self, prepared)
    }
}

/// As for a `sqlx::Transaction`. Fails with [`Error::Invalid`] if no transaction is open.
impl<'a> Transaction<PostgresStore> for &'a mut PgConnection {
    type Reply<T: Send + 'static> = BoxFuture<'a, Result<T>>;

    fn apply<T: Send + 'static>(
        self,
        prepared: Result<(Arc<PostgresStore>, Write, T)>,
    ) -> Self::Reply<T> {
        Box::pin(async move {
            let (store, write, value) = prepared?;
            apply(self, &store, write).await?;
            Ok(value)
        })
    }
}

async fn apply(connection: &mut PgConnection, store: &PostgresStore, write: Write) -> Result<()> {
    require_transaction(connection).await?;
    let statements = &store.shared.statements;
    match write {
        Write::Enqueue(jobs) => {
            let rows = run(connection, encode::jobs(statements.enqueue.query(), &jobs)).await?;
            let queues = jobs.iter().map(|job| job.queue.as_str());
            store.hints.add(get(decode::last(&rows)?, 0)?, queues);
        }
        Write::Settle(settlement) => {
            let query = statements.settle_in_transaction.query();
            let rows = run(connection, encode::settlements(query, &[settlement])).await?;
            let row = decode::last(&rows)?;
            let queues: Vec<String> = get(row, 1)?;
            store.hints.add(get(row, 0)?, queues.iter().map(String::as_str));
        }
        _ => {
            let message = "winddown-postgres is too old for this write; upgrade it";
            return Err(Error::Incompatible(message.to_owned()));
        }
    }
    Ok(())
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
