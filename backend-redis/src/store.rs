use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use redis::InfoDict;
use tracing::warn;
use winddown_core::store::{
    Collision, Count, JobStore, NewJob, StoredJob, WorkerInfo, WorkerStore, read_state,
};
use winddown_core::{Error, JobId, Result};

use crate::link::Link;
use crate::settings::Settings;
use crate::topology::Server;
use crate::worker::RedisWorker;
use crate::{RedisBuilder, decode, encode, script};

/// Jobs kept in Redis 7 or later, or in Valkey.
///
/// It has one connection for each runtime that calls it, and replaces any that fails, falls silent
/// or leads to a demoted primary. Clones share them, and they close when the last is dropped. Each
/// worker opens four more of its own.
#[derive(Clone)]
pub struct RedisStore {
    pub(crate) link: Arc<Link>,
}

impl RedisStore {
    /// Opens the store at `url`, and logs a warning if the server may evict or forget jobs.
    ///
    /// ```text
    /// redis://[[user]:password@]host[:port][/database]
    /// redis+sentinel://[[user]:password@]host[:port][,host[:port]...]/service[/database]
    /// redis+cluster://[[user]:password@]host[:port][,host[:port]...]
    /// ```
    ///
    /// `rediss` in place of `redis` turns on TLS. The parameters are `prefix`, `ca_file`,
    /// `verify_only`, `sentinel_username` and `sentinel_password`.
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
        let store = Self { link: Arc::new(Link::new(server.clone())) };
        if verify_only {
            server.in_time(store.verify()).await?;
        }
        server.in_time(store.check()).await?;
        Ok(store)
    }

    /// Not a script, since each of those records the format of a new store.
    async fn verify(&self) -> Result<()> {
        let (connection, base) = (self.link.connection().await?, &self.link.server.base);
        if connection.query(redis::cmd("EXISTS").arg(format!("{base}format"))).await? {
            return Ok(());
        }
        Err(Error::not_migrated(format!("Redis at {}, under {base}*,", connection.address), 0))
    }

    async fn check(&self) -> Result<()> {
        let denied: Vec<String> = self.link.run(&self.link.call(&script::CHECK)).await?;
        if !denied.is_empty() {
            let message = format!(
                "the Redis user lacks a permission: it must be allowed {} on the keys and channels {}*",
                denied.join(", "),
                self.link.server.base
            );
            return Err(Error::store(message, "permission denied"));
        }
        let connection = self.link.connection().await?;
        match connection.query(redis::cmd("INFO").arg("memory").arg("persistence")).await {
            Ok(info) => warn_of_losses(&info),
            Err(error @ Error::Unavailable { .. }) => return Err(error),
            Err(error) => warn!(%error, "could not check Redis for eviction and persistence"),
        }
        Ok(())
    }
}

fn warn_of_losses(info: &InfoDict) {
    match info.get::<String>("maxmemory_policy").as_deref() {
        None | Some("noeviction") => {}
        // No key of the store expires, so these policies pass over it.
        Some(policy) if policy.starts_with("volatile") => warn!(
            policy,
            "Redis will evict other data to make room for jobs; set maxmemory-policy to noeviction"
        ),
        Some(policy) => warn!(
            policy,
            "Redis will evict jobs when its memory is full; set maxmemory-policy to noeviction"
        ),
    }
    if info.get::<u8>("aof_enabled") == Some(0) {
        warn!("Redis will lose recent jobs, or all of them, if it restarts; set appendonly to yes");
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
        let mut call =
            self.link.call(if plain { &script::ENQUEUE_PLAIN } else { &script::ENQUEUE });
        encode::jobs(&mut call, &jobs)?;
        decode::collisions(self.link.run(&call).await?)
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
            Ok(Count::builder().queue(queue).state(read_state(&state)?).jobs(jobs).build())
        };
        rows.into_iter().map(count).collect()
    }

    async fn join(&self, worker: Arc<WorkerInfo>) -> Result<Box<dyn WorkerStore>> {
        Ok(Box::new(RedisWorker::join(&self.link.server, worker).await?))
    }
}
