use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use winddown_core::store::JobStore;
use winddown_core::{JobId, WorkerId};

/// One empty store for one test. Dropping it removes the store.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Makes an empty store, which may share a server with other tests' stores.
    async fn create() -> Result<Self>
    where
        Self: Sized;

    /// Makes an empty store that [`take_down`](Self::take_down) will be called on.
    async fn create_alone() -> Result<Self>
    where
        Self: Sized;

    /// Opens the store at `url`. Worker processes call this with nothing but the URL.
    async fn open(url: &str) -> Result<Arc<dyn JobStore>>
    where
        Self: Sized;

    /// The store's URL. If it has a host and a port, the suite also reaches it through a proxy.
    fn url(&self) -> String;

    /// How many rows, keys and members of collections the store has in all, apart from those of
    /// throughput and of remembered ids, which outlast the jobs.
    async fn footprint(&self) -> Result<u64>;

    /// Damages the store, as someone might with its own tools. It changes nothing but what `harm` names.
    async fn harm(&self, harm: Harm) -> Result<()>;

    /// Makes the store unusable without losing what it has acknowledged, as by ending its server.
    async fn take_down(&self) -> Result<()>;

    /// Undoes [`take_down`](Self::take_down), and returns once the store answers at the same URL.
    async fn bring_up(&self) -> Result<()>;
}

/// What [`Backend::harm`] does.
#[derive(Clone, Copy, Debug)]
pub enum Harm {
    /// Removes a job's own row or record.
    RemoveJob(JobId),
    /// Removes the arguments of a job, which has at least 5,000 bytes of them.
    RemoveArguments(JobId),
    /// Gives a ready job a state that winddown does not know.
    UnknownState(JobId),
    /// Removes a worker's record, but not its hold on its jobs.
    RemoveWorker(WorkerId),
}

/// Opens a store by URL.
pub(crate) type Open =
    Arc<dyn Fn(String) -> BoxFuture<'static, Result<Arc<dyn JobStore>>> + Send + Sync>;

/// What a case is given: a store of its own, and the way to open it.
pub(crate) struct Fixture {
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) open: Open,
}

impl Fixture {
    pub(crate) async fn new<B: Backend>(alone: bool) -> Result<Self> {
        let backend = if alone { B::create_alone().await? } else { B::create().await? };
        Ok(Self { backend: Box::new(backend), open: opener::<B>() })
    }

    /// Opens a new connection to the store.
    pub(crate) async fn store(&self) -> Result<Arc<dyn JobStore>> {
        (self.open)(self.backend.url()).await
    }
}

pub(crate) fn opener<B: Backend>() -> Open {
    Arc::new(|url| Box::pin(async move { B::open(&url).await }))
}
