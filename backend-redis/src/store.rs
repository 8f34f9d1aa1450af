use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
#[cfg(doc)]
use winddown_core::Error;
use winddown_core::store::{
    Collision, Count, JobStore, NewJob, StoredJob, WorkerInfo, WorkerStore, read_state,
};
use winddown_core::{JobId, Result};

use crate::durability::{Adds, Writer};
use crate::link::Link;
use crate::settings::Settings;
use crate::topology::Server;
use crate::worker::RedisWorker;
use crate::{RedisBuilder, check, decode, encode, script};

/// Jobs kept in Redis 7 or later, or in Valkey.
///
/// An enqueue fails with [`Error::Store`], and stores nothing, while the server says that it evicts
/// keys or that it has neither an append-only file nor a replica. Where there is a replica, an
/// enqueue returns once the replica has the job, or fails with [`Error::Unavailable`].
/// [`RedisBuilder::accept_data_loss`] turns both off.
///
/// It has one connection for each runtime that calls it, and a second if it waits for a replica. It
/// replaces any that fails, falls silent or leads to a demoted primary. Clones share them, and they
/// close when the last is dropped. Each worker opens four more of its own.
#[derive(Clone)]
pub struct RedisStore {
    pub(crate) link: Arc<Link>,
    pub(crate) writer: Arc<Writer>,
}

impl RedisStore {
    /// Opens the store at `url`. A server that would lose jobs can be opened, read and drained, and
    /// a warning says that enqueues will be refused.
    ///
    /// ```text
    /// redis://[[user]:password@]host[:port][/database]
    /// redis+sentinel://[[user]:password@]host[:port][,host[:port]...]/service[/database]
    /// redis+cluster://[[user]:password@]host[:port][,host[:port]...]
    /// ```
    ///
    /// `rediss` in place of `redis` turns on TLS. The parameters are `prefix`, `ca_file`,
    /// `verify_only`, `accept_data_loss`, `sentinel_username` and `sentinel_password`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a malformed URL, [`Error::Unavailable`] if no primary answers within
    /// 5 s, [`Error::Store`] for a refused password, certificate or permission,
    /// [`Error::NotMigrated`] if `verify_only` finds no store, and [`Error::Incompatible`] if the
    /// server is too old or a 32-bit build, or the stored format is too new.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. All that it may write is a new store's format version.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::builder(url).connect().await
    }

    /// Starts from `url`, in a form that [`connect`](Self::connect) takes, to add other settings.
    pub fn builder(url: &str) -> RedisBuilder {
        RedisBuilder::new(url)
    }

    pub(crate) async fn open(settings: Settings) -> Result<Self> {
        let verify_only = settings.verify_only;
        let server = Arc::new(Server::new(settings).await?);
        let link = Arc::new(Link::new(server.clone()));
        if verify_only {
            server.in_time(check::store_exists(&link)).await?;
        }
        let has_replica = server.in_time(check::server(&link)).await?;
        Ok(Self { writer: Arc::new(Writer::new(link.clone(), has_replica)), link })
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisStore").field(&self.link.server).finish()
    }
}

#[async_trait]
impl JobStore for RedisStore {
    async fn enqueue(&self, jobs: Arc<[NewJob]>) -> Result<Vec<Collision>> {
        let plain = jobs.iter().all(NewJob::is_plain);
        let call = |link: &Link| {
            let mut call = link.call(if plain { &script::ENQUEUE_PLAIN } else { &script::ENQUEUE });
            encode::jobs(&mut call, &jobs)?;
            Ok(call)
        };
        decode::collisions(self.writer.run(Adds::Jobs, call).await?)
    }

    async fn job(&self, id: JobId) -> Result<Option<StoredJob>> {
        let mut call = self.link.call(&script::JOB);
        let raw: Option<_> = self.link.run(call.arg(&id.as_bytes()[..])).await?;
        raw.map(decode::job).transpose()
    }

    async fn counts(&self) -> Result<Vec<Count>> {
        let rows: Vec<(String, String, u64)> =
            self.link.run(&self.link.call(&script::COUNTS)).await?;
        let count = |(queue, state, jobs): (String, String, u64)| {
            Ok(Count { queue, state: read_state(&state)?, jobs })
        };
        rows.into_iter().map(count).collect()
    }

    async fn join(&self, worker: Arc<WorkerInfo>) -> Result<Box<dyn WorkerStore>> {
        Ok(Box::new(RedisWorker::join(&self.link.server, worker).await?))
    }
}
