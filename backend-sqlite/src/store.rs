use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::Connection;
use tokio::sync::{Notify, OnceCell};
use tokio::time::timeout;
use winddown_core::store::{
    Collision, Count, Delivery, Heard, JobStore, Mailbox, Mark, Message, NewJob, StoredJob, UnixMs,
    WorkerInfo, WorkerStore,
};
use winddown_core::{JobId, Result};

use crate::clock::now;
use crate::database::{Database, write};
use crate::fault::Outcome;
use crate::file::StoreFile;
use crate::gate::Gate;
use crate::settings::SqliteBuilder;
use crate::transition::Transition;
use crate::watch::OwnWorkers;
use crate::worker::SqliteWorker;
use crate::{exit, format, inbox, jobs, mailbox, migrate};

/// How many batches of the inbox a read has admitted first, and how long it waits for the write lock.
const BATCHES_FOR_READ: usize = 10;
const READ_WAIT: Duration = Duration::from_millis(500);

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
    /// Workers write through this too: taking calls in order is fairer than SQLite's lock.
    pub(crate) writer: Database,
    workers: OwnWorkers,
    pub(crate) reader: Database,
    /// Opened for the first count or check. Those read every job, and must not hold up other reads.
    scanner: OnceCell<Database>,
    pub(crate) gate: Gate,
}

impl SqliteBuilder {
    /// Opens the file, creating it and migrating winddown's tables if need be.
    ///
    /// A new file is for its owner alone (mode 600), and one that exists keeps its mode.
    /// A file that is not a database, or whose format is too new, is refused and left untouched.
    /// Each step of opening waits up to 10 s for the locks of other connections.
    ///
    /// A migration has no time limit, and neither has its wait for the write lock. It waits one lease
    /// for the workers of an earlier release to stop, and then fails with
    /// [`Error::NotMigrated`](winddown_core::Error::NotMigrated).
    ///
    /// Cancel safe: a migration is one transaction, which is rolled back if the future is dropped.
    pub async fn connect(self) -> Result<SqliteStore> {
        self.check_path()?;
        exit::prepare()?;
        let verify_only = self.verify_only;
        let file = StoreFile::new(self);
        let (writer, own) = (Database::open(&file).await?, Arc::clone(&file));
        let prepare = move |connection: &mut Connection| {
            let (path, version) = format::prepare(connection, verify_only)?;
            own.identify(&path).map(|()| version)
        };
        if writer.call(prepare).await? < format::CURRENT {
            migrate::run(&writer, file.path()).await?;
        }
        let reader = Database::open(&file).await?;
        Ok(SqliteStore {
            file,
            writer,
            workers: OwnWorkers::default(),
            reader,
            scanner: OnceCell::new(),
            gate: Gate::default(),
        })
    }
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

    pub(crate) async fn scanner(&self) -> Result<&Database> {
        self.scanner.get_or_try_init(|| Database::open(&self.file)).await
    }

    /// Commits one of the application's writes.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        body: impl FnOnce(&Connection, UnixMs) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.gate.call(&self.writer, move |connection| write(connection, body)).await
    }

    /// Makes one of the application's writes that [admits the inbox](inbox) first.
    pub(crate) async fn write_after_inbox<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Connection) -> Outcome<Option<T>> + Clone + Send + 'static,
    ) -> Result<T> {
        inbox::until_made(move || self.gate.call(&self.writer, write.clone())).await
    }

    /// Admits the jobs in the inbox, if the store takes writes just now. If not, they read as waiting.
    pub(crate) async fn admit_for_read(&self) -> Result<()> {
        for _ in 0..BATCHES_FOR_READ {
            if !self.reader.read(|connection| inbox::any(connection)).await? {
                break;
            }
            let locked = Arc::new(Notify::new());
            let has_lock = Arc::clone(&locked);
            let admit = move |connection: &mut Connection| {
                let admitted = Transition::commit(connection, |transition| {
                    has_lock.notify_one();
                    transition.after_inbox(|_| Ok(()))
                });
                inbox::past_rejection(connection, admitted)
            };
            let admitted = tokio::select! {
                admitted = self.gate.call(&self.writer, admit) => admitted,
                Err(_elapsed) = timeout(READ_WAIT, locked.notified()) => break,
            };
            match admitted {
                Ok(None) => {}
                Ok(Some(())) => break,
                Err(error) => {
                    tracing::debug!("a read goes on without admitting the inbox: {error}");
                    break;
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl JobStore for SqliteStore {
    async fn enqueue(&self, new: Arc<[NewJob]>) -> Result<Vec<Collision>> {
        let workers = self.workers.clone();
        let insert = move |connection: &mut _| {
            let enqueue = |transition: &mut Transition<'_>| transition.enqueue(&new);
            let collisions = match new.iter().all(NewJob::is_plain) {
                true => Some(Transition::commit(connection, enqueue)?),
                false => inbox::commit(connection, enqueue)?,
            };
            workers.tell(|heard| {
                new.chunk_by(|a, b| a.queue == b.queue).for_each(|jobs| heard.add(&jobs[0].queue));
            });
            Ok(collisions)
        };
        self.write_after_inbox(insert).await
    }

    fn proves_deaths(&self) -> bool {
        true
    }

    fn statement(&self) -> Option<String> {
        Some("INSERT INTO winddown_enqueue VALUES (?)".to_owned())
    }

    async fn job(&self, id: JobId) -> Result<Option<StoredJob>> {
        self.admit_for_read().await?;
        self.reader.read(move |connection| jobs::read(connection, id, now())).await
    }

    async fn send(&self, message: Arc<Message>) -> Result<Delivery> {
        let workers = self.workers.clone();
        let send = move |connection: &mut _| {
            let sent = inbox::commit(connection, |own| Ok((own.send(&message)?, own.wakes())))?;
            if let Some((_, true)) = sent {
                workers.tell(Heard::add_any);
            }
            Ok(sent.map(|(delivery, _)| delivery))
        };
        self.write_after_inbox(send).await
    }

    async fn mailbox(&self, job: JobId, marks: &[Mark], limit: usize) -> Result<Mailbox> {
        let marks = marks.to_vec();
        self.reader.read(move |connection| mailbox::read(connection, job, &marks, limit)).await
    }

    async fn counts(&self, queues: &[String]) -> Result<Vec<Count>> {
        self.admit_for_read().await?;
        let queues = queues.to_vec();
        self.scanner().await?.read(move |connection| jobs::count(connection, &queues)).await
    }

    async fn join(&self, worker: Arc<WorkerInfo>) -> Result<Box<dyn WorkerStore>> {
        let heard = self.workers.add(&self.file, &worker.queues).await?;
        Ok(Box::new(SqliteWorker::join(&self.file, self.writer.clone(), heard, worker).await?))
    }
}
