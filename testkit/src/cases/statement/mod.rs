//! Enqueueing by one SQL statement, as any driver or language does.

mod admission;
mod fields;
mod follow_ups;
mod refusals;

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use winddown_core::store::{JobStore, StoredJob};
use winddown_core::{Enqueue, Error, JobId};

use super::Case;
use super::rig::{Probe, Rig};
use crate::backend::{Backend, Fixture};

pub(super) fn all() -> Vec<Case> {
    [admission::CASES, fields::CASES, follow_ups::CASES, refusals::CASES].concat()
}

/// An application that has a driver of its own.
struct Application<'a> {
    rig: Rig,
    store: Arc<dyn JobStore>,
    backend: &'a dyn Backend,
    sql: String,
}

impl<'a> Application<'a> {
    /// `None` for a store that takes no SQL, which need only say so.
    async fn on(fixture: &'a Fixture) -> Result<Option<Self>> {
        let (rig, backend) = (Rig::new(fixture).await?, &*fixture.backend);
        match rig.client.enqueue(Probe(0)).statement() {
            Err(Error::Invalid(message)) if message.contains("takes no SQL") => {
                let has_sql = backend.transaction("", &[], false).await.is_ok();
                ensure!(!has_sql, "the store has transactions, but gives no statement");
                Ok(None)
            }
            statement => {
                let sql = statement?.sql().to_owned();
                Ok(Some(Self { rig, store: fixture.store().await?, backend, sql }))
            }
        }
    }

    async fn commit_text(&self, json: &str) -> Result<()> {
        self.backend.transaction(&self.sql, &[json], true).await
    }

    /// Commits one job, under a new id.
    async fn commit_json(&self, mut job: Value) -> Result<JobId> {
        let id = JobId::generate();
        job["id"] = id.to_string().into();
        self.commit_text(&job.to_string()).await.with_context(|| job.to_string()).map(|()| id)
    }

    async fn commit<T: Send + 'static>(&self, enqueue: Enqueue<T>) -> Result<Vec<JobId>> {
        let statement = enqueue.statement()?;
        self.backend.transaction(statement.sql(), &[statement.json()], true).await?;
        Ok(statement.ids().to_vec())
    }

    async fn stored(&self, id: JobId) -> Result<StoredJob> {
        self.store.job(id).await?.with_context(|| format!("job {id} is not in the store"))
    }

    async fn is_sound(&self) -> Result<()> {
        let mut check = self.rig.client.check();
        while let Some(damage) = check.step().await? {
            ensure!(damage.is_empty(), "{damage:?}");
        }
        Ok(())
    }
}
