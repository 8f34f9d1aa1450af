//! Writes inside the application's sqlx transaction.
//!
//! Transitions are blocking code. So they run on a thread, which relays each statement to the caller's
//! future. That runs it on the application's connection, and sends the rows back.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt};
use rusqlite::ffi;
use rusqlite::types::ValueRef;
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{AssertSqlSafe, Executor, Row as _, Sqlite, SqliteConnection, TypeInfo, ValueRef as _};
use tokio::sync::{mpsc, oneshot};
use winddown_core::store::{Transaction, Write, Written};
use winddown_core::{Error, Result};

use crate::database;
use crate::fault::{Fault, Outcome};
use crate::params::{Param, Value};
use crate::statements::{Driver, Row, Visit};
use crate::store::SqliteStore;
use crate::transaction::{BEGIN_SAVEPOINT, END_SAVEPOINT, UNDO_SAVEPOINT, write_in};

const HOW_TO_BEGIN: &str = "winddown::begin, which runs BEGIN IMMEDIATE";

/// The transaction must be on the store's file. Begin it with `winddown::begin`.
///
/// If the future is dropped, the transaction holds all of the write or none of it. To undo a part, the
/// drop blocks until the statement that is under way has ended. It never waits for a lock.
impl<'a> Transaction<SqliteStore> for &'a mut sqlx::Transaction<'_, Sqlite> {
    type Reply<T: Send + 'static> = BoxFuture<'a, Result<T>>;

    fn apply<T: Send + 'static>(
        self,
        prepared: Result<(Arc<SqliteStore>, Write)>,
        finish: impl FnOnce(Written) -> Result<T> + Send + 'static,
    ) -> Self::Reply<T> {
        <&mut SqliteConnection>::apply(self, prepared, finish)
    }
}

/// As for a `sqlx::Transaction`. Fails with [`Error::Invalid`] if no transaction is open.
impl<'a> Transaction<SqliteStore> for &'a mut SqliteConnection {
    type Reply<T: Send + 'static> = BoxFuture<'a, Result<T>>;

    fn apply<T: Send + 'static>(
        self,
        prepared: Result<(Arc<SqliteStore>, Write)>,
        finish: impl FnOnce(Written) -> Result<T> + Send + 'static,
    ) -> Self::Reply<T> {
        Box::pin(async move {
            let (store, write) = prepared?;
            apply(self, store, write).await.and_then(finish)
        })
    }
}

async fn apply(
    connection: &mut SqliteConnection,
    store: Arc<SqliteStore>,
    write: Write,
) -> Result<Written> {
    let (relay, mut requests) = mpsc::channel(1);
    let (done, written) = oneshot::channel();
    // Not on tokio's blocking pool, which may be full of calls that wait for this transaction's lock.
    database::spawn(move || {
        drop(done.send(write_in(&store, &Relay(relay), &write, HOW_TO_BEGIN)))
    })?;
    let mut guard = Guard { connection, has_savepoint: false };
    while let Some((request, reply)) = requests.recv().await {
        drop(reply.send(guard.run(request).await.map_err(fault)));
    }
    let written =
        written.await.map_err(|error| Error::store("the SQLite thread panicked", error))?;
    guard.has_savepoint = false;
    written
}

struct Request {
    sql: String,
    arguments: SqliteArguments,
    /// How many rows are wanted.
    most: usize,
    cached: bool,
}

#[derive(Default)]
struct Reply {
    changed: u64,
    rows: Vec<SqliteRow>,
}

/// The application's connection. When dropped, it undoes a write that is half made.
///
/// A nested sqlx transaction would not do. One that is dropped as it begins rolls back the outer one
/// too, whose commit then reports success. And none can begin after a `BEGIN` in plain SQL.
struct Guard<'a> {
    connection: &'a mut SqliteConnection,
    /// Set only while the write's savepoint is surely the latest of its name. A drop just before or
    /// after that may leave it open, with none or all of the write. It then ends with the transaction.
    has_savepoint: bool,
}

impl Guard<'_> {
    async fn run(&mut self, request: Request) -> sqlx::Result<Reply> {
        let Request { sql, arguments, most, cached } = request;
        let begins = sql == BEGIN_SAVEPOINT;
        self.has_savepoint &= sql != END_SAVEPOINT;
        let query = sqlx::query_with(AssertSqlSafe(sql), arguments).persistent(cached);
        let reply = fetch(self.connection, query, most).await?;
        self.has_savepoint |= begins;
        Ok(reply)
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        if !self.has_savepoint {
            return;
        }
        // The connection has a thread of its own, so this needs no runtime. It holds the write lock.
        let undo = AssertSqlSafe(format!("{UNDO_SAVEPOINT}; {END_SAVEPOINT}"));
        if let Err(error) = pollster::block_on(self.connection.execute(undo)) {
            tracing::warn!("a write was dropped and could not be undone; do not commit: {error}");
        }
    }
}

async fn fetch(
    connection: &mut SqliteConnection,
    query: Query<'static, Sqlite, SqliteArguments>,
    most: usize,
) -> sqlx::Result<Reply> {
    let mut reply = Reply::default();
    match most {
        0 => reply.changed = query.execute(connection).await?.rows_affected(),
        // A stream would read ahead.
        1 => reply.rows.extend(query.fetch_optional(connection).await?),
        _ => reply.rows = query.fetch(connection).take(most).try_collect().await?,
    }
    Ok(reply)
}

/// The fault that rusqlite would have given.
fn fault(error: sqlx::Error) -> Fault {
    if let Some(error) = error.as_database_error()
        && let Some(code) = error.code().and_then(|code| code.parse().ok())
    {
        let message = Some(error.message().to_owned());
        return rusqlite::Error::SqliteFailure(ffi::Error::new(code), message).into();
    }
    Error::store(format!("sqlx failed in your transaction: {error}"), error).into()
}

/// The thread's way to the connection. Every statement fails once the future has been dropped.
struct Relay(mpsc::Sender<(Request, oneshot::Sender<Outcome<Reply>>)>);

impl Relay {
    fn send(&self, request: Request) -> Outcome<Reply> {
        let (reply, answer) = oneshot::channel();
        // If the future has gone, so has `reply`, which `answer` reports.
        drop(self.0.blocking_send((request, reply)));
        answer.blocking_recv().map_err(|_| Fault::of(ffi::SQLITE_INTERRUPT))?
    }
}

impl Request {
    fn new<'a>(sql: &str, values: impl IntoIterator<Item = Value<'a>>) -> Outcome<Self> {
        use sqlx::Arguments;
        let mut arguments = SqliteArguments::default();
        for value in values {
            let added = match value {
                Value::Null => arguments.add(None::<i64>),
                Value::Integer(integer) => arguments.add(integer),
                Value::Text(text) => arguments.add(text),
                Value::Blob(blob) => arguments.add(blob),
            };
            added.map_err(|error| fault(sqlx::Error::Encode(error)))?;
        }
        Ok(Self { sql: sql.to_owned(), arguments, most: 0, cached: true })
    }
}

fn values<'a>(params: &'a [&dyn Param]) -> impl Iterator<Item = Value<'a>> {
    params.iter().map(|param| param.value())
}

impl Driver for Relay {
    fn change(&self, sql: &str, params: &[&dyn Param]) -> Outcome<usize> {
        let changed = self.send(Request::new(sql, values(params))?)?.changed;
        Ok(changed.try_into().unwrap_or(usize::MAX))
    }

    fn repeat(
        &self,
        sql: &str,
        shared: &[&dyn Param],
        each: usize,
        own: &mut dyn Iterator<Item = Value<'_>>,
    ) -> Outcome<()> {
        for own in own.collect::<Vec<_>>().chunks(each) {
            self.send(Request::new(sql, values(shared).chain(own.iter().copied()))?)?;
        }
        Ok(())
    }

    fn scan(
        &self,
        sql: &str,
        params: &[&dyn Param],
        most: usize,
        visit: &mut Visit<'_>,
    ) -> Outcome<()> {
        for row in self.send(Request { most, ..Request::new(sql, values(params))? })?.rows {
            if !visit(&row)? {
                break;
            }
        }
        Ok(())
    }

    /// sqlx's own count misses a `BEGIN` in plain SQL, and a rollback that SQLite made by itself. This
    /// pragma changes nothing, and SQLite refuses to prepare it in a transaction. Trying `BEGIN` would
    /// leave a transaction open if the future were dropped then.
    fn in_transaction(&self) -> Outcome<bool> {
        let probe = Request { cached: false, ..Request::new("PRAGMA temp.synchronous = OFF", [])? };
        match self.send(probe) {
            Err(fault) if fault.to_string().contains("inside a transaction") => Ok(true),
            outside => outside.map(|_| false),
        }
    }
}

impl Row for SqliteRow {
    fn cell(&self, column: usize) -> Outcome<ValueRef<'_>> {
        let read = || -> sqlx::Result<_> {
            let raw = self.try_get_raw(column)?;
            Ok(match raw.type_info().name() {
                _ if raw.is_null() => ValueRef::Null,
                "INTEGER" => ValueRef::Integer(self.try_get_unchecked(column)?),
                "REAL" => ValueRef::Real(self.try_get_unchecked(column)?),
                // As bytes, since damaged text need not be UTF-8.
                "TEXT" => ValueRef::Text(self.try_get_unchecked(column)?),
                _ => ValueRef::Blob(self.try_get_unchecked(column)?),
            })
        };
        read().map_err(fault)
    }
}
