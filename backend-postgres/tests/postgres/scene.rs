use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use winddown_core::store::{Claim, Refusals, Settlement, WorkerStore, Write};
use winddown_core::{JobId, JobState};
use winddown_postgres::PostgresStore;

use crate::support::*;

/// A store with one worker, whose exchanges it numbers.
pub(crate) struct Scene {
    pub(crate) store: PostgresStore,
    pub(crate) worker: Arc<dyn WorkerStore>,
    number: i64,
    pub(crate) database: Database,
}

impl Scene {
    pub(crate) async fn new() -> Result<Self> {
        let database = Database::new().await?;
        let store = database.store().await?;
        Ok(Self { worker: join(&store).await?, store, number: 0, database })
    }

    pub(crate) async fn claim(&mut self) -> Result<Vec<Claim>> {
        self.number += 1;
        soon("a claim", claim(&*self.worker, self.number, 10)).await?
    }

    pub(crate) async fn claim_ids(&mut self) -> Result<Vec<JobId>> {
        Ok(self.claim().await?.iter().map(|claim| claim.job).collect())
    }

    /// Enqueues a plain job and claims it.
    pub(crate) async fn running(&mut self) -> Result<Claim> {
        enqueue(&self.store).await?;
        Ok(self.claim().await?.remove(0))
    }

    /// Ends a run, so that it may be pruned at once.
    pub(crate) async fn end(&mut self, claim: &Claim, state: JobState) -> Result<()> {
        self.settle(finish(claim, state, Duration::ZERO)).await
    }

    pub(crate) async fn settle(&mut self, settlement: Settlement) -> Result<()> {
        self.number += 1;
        let exchange = settling(self.number, vec![settlement]);
        let reply = soon("a settlement", self.worker.exchange(exchange)).await??;
        assert_eq!(reply.refusals, Refusals::default());
        Ok(())
    }

    /// Makes a write in a new transaction, and leaves that open.
    pub(crate) async fn open(&self, change: Write) -> Result<sqlx::PgConnection> {
        let mut tx = self.database.begin().await?;
        soon("the write", write(&self.store, &mut tx, change)).await??;
        Ok(tx)
    }

    pub(crate) async fn prune(&self) -> Result<i64> {
        soon("the prune", self.worker.prune(100)).await??;
        self.database.count("winddown.jobs").await
    }
}
