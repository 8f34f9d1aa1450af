use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use winddown_core::store::{
    Collision, Count, Delivery, JobStore, Mailbox, Mark, Message, NewJob, StoredJob, WorkerInfo,
    WorkerStore,
};
use winddown_core::{Error, JobId, Result};

use crate::durability::{Adds, Writer};
use crate::link::Link;
use crate::lookout::Lookout;
use crate::settings::Settings;
use crate::topology::Server;
use crate::worker::RedisWorker;
use crate::{connect, decode, encode, mail, migration, script, survey};

/// Jobs kept in Redis 7 or later, or in Valkey.
///
/// An enqueue fails with [`Error::Store`], and stores nothing, while the server says that it evicts
/// keys or that it has neither an append-only file nor a replica. Where there is a replica, an
/// enqueue returns once the replica has the job, or fails with [`Error::Unavailable`].
/// [`accept_data_loss`](crate::RedisBuilder::accept_data_loss) turns both off. The same holds for a message.
///
/// It has one connection for each runtime that calls it, and a second if it waits for a replica. It
/// replaces any that fails, falls silent or leads to a demoted primary. Clones share them, and they
/// close when the last is dropped. Each worker opens four more of its own.
#[derive(Clone)]
pub struct RedisStore {
    pub(crate) link: Arc<Link>,
    pub(crate) writer: Arc<Writer>,
    lookout: Option<Arc<Lookout>>,
}

impl RedisStore {
    pub(crate) async fn open(settings: Settings) -> Result<Self> {
        let verify_only = settings.verify_only;
        let server = Arc::new(Server::new(settings).await?);
        let link = Arc::new(Link::new(server.clone()));
        let dialler = &server.dialler;
        // It has a limit of its own, whose error says what was waited for.
        link.connection().await?;
        if verify_only {
            dialler.in_time(connect::store_exists(&link)).await?;
        }
        let connect::Checked { has_replica, evicts, lookout } =
            dialler.in_time(connect::server(&link)).await?;
        match dialler.in_time(connect::format(&link)).await {
            Err(Error::NotMigrated { .. }) if !verify_only => migration::run(&link, evicts).await?,
            checked => checked?,
        }
        // Last, so that a program that tries until the server answers is told once.
        if server.settings.insecure {
            tracing::warn!(
                "the Redis server's certificate is not checked, as the URL or the builder asks; \
                 whoever can intercept the connection gets the password and the jobs"
            );
        }
        let writer = Arc::new(Writer::new(link.clone(), has_replica));
        Ok(Self { link, writer, lookout: lookout.map(Arc::new) })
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
        if let Some(lookout) = &self.lookout {
            lookout.admit(&self.link).await?;
        }
        let plain = jobs.iter().all(encode::is_bare);
        let call = |link: &Link| {
            let mut call = link.call(if plain { &script::ENQUEUE_PLAIN } else { &script::ENQUEUE });
            encode::jobs(&mut call, &jobs)?;
            Ok(call)
        };
        decode::collisions(self.writer.run(Adds::Jobs, call).await?)
    }

    async fn job(&self, id: JobId) -> Result<Option<StoredJob>> {
        let mut call = self.link.call(&script::JOB);
        let raw: Option<_> = self.link.look(call.arg(&id.as_bytes()[..])).await?;
        raw.map(decode::job).transpose()
    }

    async fn send(&self, message: Arc<Message>) -> Result<Delivery> {
        if let Some(lookout) = &self.lookout {
            lookout.admit(&self.link).await?;
        }
        mail::send(&self.writer, &message).await
    }

    async fn mailbox(&self, job: JobId, marks: &[Mark], limit: usize) -> Result<Mailbox> {
        mail::read(&self.link, job, marks, limit).await
    }

    async fn counts(&self, queues: &[String]) -> Result<Vec<Count>> {
        survey::counts(&self.link, queues).await
    }

    async fn join(&self, worker: Arc<WorkerInfo>) -> Result<Box<dyn WorkerStore>> {
        Ok(Box::new(RedisWorker::join(&self.link.server, self.lookout.clone(), worker).await?))
    }
}
