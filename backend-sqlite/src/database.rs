//! A connection on a thread of its own, so that no async thread ever waits for SQLite.

use std::cell::Cell;
use std::io::ErrorKind::PermissionDenied;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rusqlite::{
    Connection, ErrorCode, OptionalExtension, Params, Row, Transaction, TransactionBehavior,
};
use tokio::sync::{mpsc, oneshot};
use winddown_core::store::UnixMs;
use winddown_core::{Error, Result};

use crate::file::StoreFile;
use crate::{exit, migrate};

/// How long a call waits for another connection's lock. It counts from when the call was made, so
/// that calls in line behind one lock do not add up their waits and miss their callers' deadlines.
pub(crate) const LOCK_WAIT: Duration = Duration::from_secs(2);

/// How long a write goes on waiting while the lock only passes from one busy writer to the next.
const TURN_WAIT: Duration = Duration::from_secs(30);

/// A call that takes longer than this may have waited, so its files are checked again at its end.
const SLOW_CALL: Duration = Duration::from_millis(1);

thread_local! {
    /// When this thread's present call stops waiting for locks. The busy handler can take no argument.
    static GIVE_UP_AT: Cell<Instant> = Cell::new(Instant::now() + LOCK_WAIT);
}

/// What can go wrong on the connection's thread.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("the file or one beside it: {0}")]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Refused(#[from] Error),
}

impl Fault {
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self.code(), Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked))
    }

    fn code(&self) -> Option<ErrorCode> {
        if let Self::Sqlite(error) = self { error.sqlite_error_code() } else { None }
    }

    pub(crate) fn into_error(self, path: &Path) -> Error {
        if self.is_busy() {
            let advice = "end the transaction that another connection has open";
            return Error::unavailable(format!("{path:?} is locked; {advice}"), self);
        }
        let message = match self.code() {
            Some(ErrorCode::NotADatabase) => {
                format!("{path:?} is not a SQLite database; give the path of one, or of a new file")
            }
            Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => cannot_write(path),
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
                format!("cannot use {path:?}; check the disk and its free space: {self}")
            }
            _ if matches!(&self, Self::Io(error) if error.kind() == PermissionDenied) => format!(
                "this user may not use what is beside {path:?}; give its -workers folder, and the \
                 files in that, the same owner, group and access as the file"
            ),
            _ => format!("SQLite failed on {path:?}: {self}"),
        };
        match self {
            Self::Refused(error) => error,
            fault => Error::store(message, fault),
        }
    }
}

pub(crate) fn cannot_write(path: &Path) -> String {
    format!(
        "cannot write to {path:?}; check that its folder exists, and that this user may write to \
         the folder and the file"
    )
}

pub(crate) type Outcome<T> = std::result::Result<T, Fault>;

/// Cached statements in one step. Rows are read as tuples.
pub(crate) trait Statements {
    /// Returns how many rows it changed.
    fn run(&self, sql: &str, params: impl Params) -> Outcome<usize>;
    fn any(&self, sql: &str, params: impl Params) -> Outcome<bool>;
    fn first<T: Tuple>(&self, sql: &str, params: impl Params) -> Outcome<Option<T>>;
    fn all<T: Tuple>(&self, sql: &str, params: impl Params) -> Outcome<Vec<T>>;
}

pub(crate) trait Tuple: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error> {}

impl<T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>> Tuple for T {}

impl Statements for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Outcome<usize> {
        Ok(self.prepare_cached(sql)?.execute(params)?)
    }

    fn any(&self, sql: &str, params: impl Params) -> Outcome<bool> {
        Ok(self.prepare_cached(sql)?.exists(params)?)
    }

    fn first<T: Tuple>(&self, sql: &str, params: impl Params) -> Outcome<Option<T>> {
        Ok(self.prepare_cached(sql)?.query_row(params, |row| T::try_from(row)).optional()?)
    }

    fn all<T: Tuple>(&self, sql: &str, params: impl Params) -> Outcome<Vec<T>> {
        let mut statement = self.prepare_cached(sql)?;
        Ok(statement.query_map(params, |row| T::try_from(row))?.collect::<Result<_, _>>()?)
    }
}

/// A count as SQLite takes it.
pub(crate) fn integer(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

type Call = Box<dyn FnOnce(&mut Connection) + Send>;

/// Calls run in the order in which they were made. The thread ends with the last clone.
#[derive(Clone, Debug)]
pub(crate) struct Database {
    calls: mpsc::Sender<Call>,
    file: Arc<StoreFile>,
}

impl Database {
    pub(crate) async fn open(file: &Arc<StoreFile>) -> Result<Self> {
        let (calls, mut queue) = mpsc::channel::<Call>(64);
        let (opened, is_open) = oneshot::channel();
        let database = Self { calls, file: Arc::clone(file) };
        let file = Arc::clone(file);
        spawn(move || match file.connect() {
            Ok(link) => {
                drop(opened.send(Ok(())));
                while let Some(call) = queue.blocking_recv() {
                    link.with(call);
                }
            }
            Err(error) => drop(opened.send(Err(error))),
        })?;
        database.answer(is_open).await?;
        Ok(database)
    }

    /// A call that is dropped before its turn is skipped; one that has begun runs to its end.
    /// It fails if the store's files are no longer the ones that were opened.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let (called_at, file) = (Instant::now(), Arc::clone(&self.file));
        let call = move |connection: &mut Connection| {
            if !reply.is_closed() {
                let answer = file.check_with(connection).and_then(|()| {
                    wait_for_locks_until(called_at + LOCK_WAIT);
                    let (began, answer) = (Instant::now(), call(connection));
                    if began.elapsed() > SLOW_CALL {
                        file.check_with(connection)?;
                    }
                    answer
                });
                drop(reply.send(answer));
            }
        };
        // If the thread has gone, so has `reply`, which `answer` reports.
        drop(self.calls.send(Box::new(call)).await);
        self.answer(answer).await
    }

    async fn answer<T>(&self, answer: oneshot::Receiver<Outcome<T>>) -> Result<T> {
        let gone = |error| Error::store("the SQLite thread panicked; restart the program", error);
        answer.await.map_err(gone)?.map_err(|fault| fault.into_error(self.file.path()))
    }
}

pub(crate) fn spawn(body: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = std::thread::Builder::new().name("winddown-sqlite".to_owned()).spawn(body);
    spawned.map(drop).map_err(|error| Error::os("start a thread for SQLite", error))
}

/// Sets when this thread's busy handler gives up.
pub(crate) fn wait_for_locks_until(deadline: Instant) {
    GIVE_UP_AT.set(deadline);
}

/// A connection's busy handler. SQLite's own backs off to 100 ms, and so loses to every busier
/// process.
pub(crate) fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    // One that was long in line still gets a fair chance.
    tries < 50 || Instant::now() < GIVE_UP_AT.get()
}

/// Runs `body` in a transaction, with the time at which it got the write lock. The lock is taken
/// first because a transaction that reads and then writes can fail without waiting.
pub(crate) fn write<T>(
    connection: &mut Connection,
    body: impl FnOnce(&Connection, UnixMs) -> Outcome<T>,
) -> Outcome<T> {
    let transaction = begin(connection)?;
    // Under the lock, so that no migration can come between this and the write.
    migrate::require_usable(&transaction)?;
    let value = body(&transaction, now())?;
    transaction.commit()?;
    Ok(value)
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
            give_up_at = (Instant::now() + LOCK_WAIT).min(began + TURN_WAIT);
        }
        last_commit = commit;
        if Instant::now() >= give_up_at || exit::has_begun() {
            return Err(busy);
        }
    }
}

/// The store's clock is the host's, which all its processes share.
pub(crate) fn now() -> UnixMs {
    unix_ms(SystemTime::now())
}

pub(crate) fn unix_ms(time: SystemTime) -> UnixMs {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since_1970.as_millis().try_into().unwrap_or(UnixMs::MAX)
}
