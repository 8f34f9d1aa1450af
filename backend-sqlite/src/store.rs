use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::Connection;
use tokio::sync::{Mutex, OnceCell, watch};
use winddown_core::store::{
    Collision, Count, JobStore, NewJob, StoredJob, UnixMs, WorkerInfo, WorkerStore,
};
use winddown_core::{JobId, Result};

use crate::database::{Database, Outcome, now, write};
use crate::file::StoreFile;
use crate::transition::Transition;
use crate::worker::SqliteWorker;
use crate::{SqliteBuilder, jobs, migrate};

/// A queue in a SQLite file, which may also hold the application's own tables.
///
/// The file must be on a local disk. Dropping the store, and the workers on it, closes it in the
/// background. A process that returns from `main` or calls `process::exit` closes it first, so the
/// file alone is the whole store once every process has exited.
///
/// If the file, its `-wal` or its `-shm` is deleted, moved or replaced while the store is open, calls
/// fail with [`Error::Incompatible`](winddown_core::Error::Incompatible) and workers end as failed.
#[derive(Debug)]
pub struct SqliteStore {
    pub(crate) file: Arc<StoreFile>,
    /// Workers write through this too: a line in one process is fairer than SQLite's lock.
    pub(crate) writer: Database,
    pub(crate) enqueued: watch::Sender<()>,
    pub(crate) reader: Database,
    /// Opened for the first count, which reads every job and must not hold up the other reads.
    counter: OnceCell<Database>,
    /// Admits one of the application's writes at a time to the writer, so that no worker waits behind many.
    /// The writer's thread ends each turn, since the caller might not be polled again.
    turn: Arc<Mutex<()>>,
}

impl SqliteStore {
    /// Opens `sqlite://relative/path` or `sqlite:///absolute/path`, as [`SqliteBuilder::connect`]
    /// does. Add `?synchronous=normal` for [`Synchronous::Normal`](crate::Synchronous::Normal),
    /// and `verify_only=true` for [`SqliteBuilder::verify_only`].
    pub async fn connect(url: &str) -> Result<Self> {
        SqliteBuilder::from_url(url)?.connect().await
    }

    /// Begins to set up a store in the file at `path`.
    pub fn builder(path: impl Into<PathBuf>) -> SqliteBuilder {
        SqliteBuilder::new(path.into())
    }

    pub(crate) async fn open(settings: SqliteBuilder) -> Result<Self> {
        let verify_only = settings.verify_only;
        let file = StoreFile::new(settings);
        let (writer, own) = (Database::open(&file).await?, Arc::clone(&file));
        let prepare = move |connection: &mut Connection| {
            own.identify(&migrate::prepare(connection, migrate::SCRIPTS, verify_only)?)
        };
        writer.call(prepare).await?;
        let reader = Database::open(&file).await?;
        Ok(Self {
            file,
            writer,
            enqueued: watch::Sender::new(()),
            reader,
            counter: OnceCell::new(),
            turn: Arc::default(),
        })
    }

    /// Commits one of the application's writes.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        body: impl FnOnce(&Connection, UnixMs) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let turn = Arc::clone(&self.turn).lock_owned().await;
        self.writer
            .call(move |connection| {
                let _turn = turn;
                write(connection, body)
            })
            .await
    }
}

#[async_trait]
impl JobStore for SqliteStore {
    async fn enqueue(&self, new: Arc<[NewJob]>) -> Result<Vec<Collision>> {
        let (turn, enqueued) = (Arc::clone(&self.turn).lock_owned().await, self.enqueued.clone());
        let insert = move |connection: &mut _| {
            let _turn = turn;
            let collisions = write(connection, |connection, now| {
                Transition::run(connection, now, |transition| transition.enqueue(&new))
            })?;
            enqueued.send_replace(());
            Ok(collisions)
        };
        self.writer.call(insert).await
    }

    async fn job(&self, id: JobId) -> Result<Option<StoredJob>> {
        self.reader.call(move |connection| jobs::read(connection, id, now())).await
    }

    async fn counts(&self) -> Result<Vec<Count>> {
        let counter = self.counter.get_or_try_init(|| Database::open(&self.file)).await?;
        counter.call(|connection| jobs::count(connection)).await
    }

    async fn join(&self, worker: Arc<WorkerInfo>) -> Result<Box<dyn WorkerStore>> {
        Ok(Box::new(SqliteWorker::join(self, worker).await?))
    }
}
