//! Giving failed and cancelled jobs their attempts again.

use std::collections::HashSet;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::admin::{Filter, LONGEST_BATCH};
use super::connection::Client;
use super::record::JobRecord;
use crate::error::{Error, Result};
use crate::id::JobId;
use crate::job::{RetryFrom, Saved};
use crate::json::not_json;
use crate::state::JobState;
use crate::store::Action;

/// The jobs of one call to the store, which holds up workers while it lasts.
const CHANGE_BATCH: usize = 100;

/// What [`Client::retry_many`] did.
#[derive(Clone, Debug, Default)]
#[must_use = "some jobs may have been passed over"]
pub struct Retried {
    ids: Vec<JobId>,
    passed_over: Vec<JobId>,
}

impl Retried {
    /// The jobs that were retried, oldest first.
    pub fn ids(&self) -> &[JobId] {
        &self.ids
    }

    /// The failed and cancelled jobs that matched, but for which a [retry](Client::retry) would have
    /// been refused or returned `false`, and the children that their callers' ends have cancelled.
    pub fn passed_over(&self) -> &[JobId] {
        &self.passed_over
    }
}

impl Client {
    /// Gives a failed or cancelled job a full set of attempts, starting now. It keeps its history, checkpoint
    /// and steps, and goes to the back of its key's line.
    ///
    /// Returns `false` if the job is missing or in another state, if it was
    /// [replaced](crate::Unique::replace), if another job holds its unique key, if a parent would
    /// cancel it, or if its [time to start by](crate::JobOptions::start_by) has passed. [`JobRecord::why_not_retried`]
    /// says which. After a lost connection, `false` can also mean that the call's own first try worked.
    ///
    /// Fails with [`Error::ParentGone`] if a parent has been deleted or pruned. A job's
    /// [follow-up](crate::JobOptions::on_failure) may undo its steps, so a job that has both is an [`Error::Invalid`]: use
    /// [`retry_from`](Self::retry_from). If the future is dropped, the job may still be retried.
    pub async fn retry(&self, id: JobId) -> Result<bool> {
        self.retry_one(id, None).await
    }

    /// As [`retry`](Self::retry), but the job may forget some or all of its steps, and so do them again. A step
    /// that the job has not come to is an [`Error::Invalid`].
    pub async fn retry_from(&self, id: JobId, from: RetryFrom) -> Result<bool> {
        self.retry_one(id, Some(&from)).await
    }

    async fn retry_one(&self, id: JobId, from: Option<&RetryFrom>) -> Result<bool> {
        let job = self.job(id).await?.filter(JobRecord::is_undone);
        let Some(job) = job else { return Ok(false) };
        let gone = self.parents_gone(std::slice::from_ref(&job)).await?;
        match job.parents().iter().find(|parent| gone.contains(parent)) {
            Some(&parent) => Err(Error::ParentGone { job: id, parent }),
            None => self.change(id, action(&job, from)?).await,
        }
    }

    /// [Retries](Self::retry) all the jobs that match, oldest first, so that parents come before their
    /// dependants and the jobs of a key keep their order. With a [limit](Filter::limit), it tries only
    /// that many of the oldest.
    ///
    /// It passes over a child that its caller's end has cancelled. It also passes over a job whose retry a constraint or trigger rejects, and fails for that only if
    /// it has retried none.
    ///
    /// It holds the ids of the jobs that match. If it fails or is dropped, the older ones may have
    /// been retried; call it again for the rest.
    pub async fn retry_many(&self, filter: Filter) -> Result<Retried> {
        self.retry_all(filter, None).await
    }

    /// As [`retry_many`](Self::retry_many), with each job retried as by [`retry_from`](Self::retry_from).
    pub async fn retry_many_from(&self, filter: Filter, from: RetryFrom) -> Result<Retried> {
        self.retry_all(filter, Some(&from)).await
    }

    async fn retry_all(&self, filter: Filter, from: Option<&RetryFrom>) -> Result<Retried> {
        filter.check()?;
        let limit = filter.limit.unwrap_or(usize::MAX);
        let Some(filter) = filter.narrowed_to(&JobState::UNDONE) else {
            return Ok(Retried::default());
        };
        let states = filter.query.states.clone();

        // Each with its action, if it may be retried. Stores list the newest first.
        let (mut found, mut page) = (Vec::new(), Some(filter.limit(LONGEST_BATCH)));
        while let Some(filter) = page {
            let batch = self.list(filter.clone()).await?;
            let gone = self.parents_gone(batch.items()).await?;
            let may = |job: &JobRecord| {
                job.is_owed() && !job.parents().iter().any(|id| gone.contains(id))
            };
            let action = |job| action(job, from).ok().filter(|_| may(job));
            found.extend(batch.items().iter().map(|job| (job.id(), action(job))));
            page = batch.next().map(|id| filter.before(id));
        }
        found.reverse();
        found.truncate(limit);

        let all: Vec<_> = found.iter().map(|(id, _)| *id).collect();
        let (mut parts, mut rest) = (Vec::new(), all.as_slice());
        for alike in found.chunk_by(|a, b| a.1 == b.1) {
            let ids = rest.split_off(..alike.len()).unwrap_or_default();
            if let [(_, Some(action)), ..] = alike {
                parts.extend(ids.chunks(CHANGE_BATCH).map(|ids| (ids, action)));
            }
        }
        let ids = self.change_all(parts, &states).await?;
        let changed: HashSet<_> = ids.iter().collect();
        let passed_over = all.into_iter().filter(|id| !changed.contains(id)).collect();
        Ok(Retried { ids, passed_over })
    }

    /// The parents of these jobs that are no longer stored.
    async fn parents_gone(&self, jobs: &[JobRecord]) -> Result<HashSet<JobId>> {
        let mut unseen: HashSet<_> = jobs.iter().flat_map(JobRecord::parents).copied().collect();
        for job in jobs {
            unseen.remove(&job.id());
        }
        let look =
            |id| async move { Ok(self.call(|| self.store.job(id)).await?.is_none().then_some(id)) };
        let looks = stream::iter(unseen).map(look).buffer_unordered(8);
        looks.try_filter_map(|gone| std::future::ready(Ok(gone))).try_collect().await
    }
}

/// The entry that a retry adds says what the job is to forget. So nothing is read and written back.
fn action(job: &JobRecord, from: Option<&RetryFrom>) -> Result<Action> {
    let from = match (from, job.follow_up()) {
        (None, Some(kind)) if job.saved.has_work() => {
            return Err(Error::Invalid(format!(
                "the follow-up {kind:?} may have undone the steps of job {}; say whether to retry it \
                 from the start, from a step, or from where it stopped",
                job.id()
            )));
        }
        (from, _) => from.unwrap_or(&RetryFrom::WhereItStopped),
    };
    match from {
        RetryFrom::WhereItStopped if job.saved.forgiven.is_none() => return Ok(Action::Retry),
        RetryFrom::Step(name) => job.saved.check_retry_from(name)?,
        _ => {}
    }
    let entry = serde_json::to_string(&Saved { retry: Some(from.clone()), ..Saved::default() });
    entry.map(Action::RetryWith).map_err(|error| not_json("the retry", error))
}
