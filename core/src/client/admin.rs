//! Finding jobs and changing them, from any process.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;

use super::connection::Client;
use super::record::JobRecord;
use crate::check::check_name;
use crate::error::{Error, Result, describe};
use crate::id::JobId;
use crate::job::{Job, JobOptions};
use crate::retry::sift;
use crate::state::JobState;
use crate::store::{Action, Query};

pub(super) const LONGEST_BATCH: usize = 1000;
const USUAL_BATCH: usize = 100;

/// Which jobs a call is about: those that match all that is set.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Filter {
    pub(super) query: Query,
    pub(super) limit: Option<usize>,
    lowest: Option<JobId>,
    search_time: Duration,
}

impl Default for Filter {
    fn default() -> Self {
        let query = Query::builder().limit(USUAL_BATCH).build();
        Self { query, limit: None, lowest: None, search_time: Duration::MAX }
    }
}

impl Filter {
    /// Matches every job.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only this queue.
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        self.query.queue = Some(name.into());
        self
    }

    /// Only this kind.
    pub fn kind(mut self, kind: impl Into<String>) -> Self {
        self.query.kind = Some(kind.into());
        self
    }

    /// Only jobs with this [key](JobOptions::key).
    pub fn key(mut self, name: impl Into<String>) -> Self {
        self.query.key = Some(name.into());
        self
    }

    /// Only jobs of this [tenant](JobOptions::tenant).
    pub fn tenant(mut self, name: impl Into<String>) -> Self {
        self.query.tenant = Some(name.into());
        self
    }

    /// Only this state, or any other that this is called with.
    pub fn state(mut self, state: JobState) -> Self {
        self.query.states.push(state);
        self
    }

    /// Only jobs with ids below this one. Pass [`Batch::next`] to go on from an earlier call.
    pub fn before(mut self, id: JobId) -> Self {
        self.query.before = Some(id);
        self
    }

    /// Only jobs with this id or one above it.
    pub fn down_to(mut self, id: JobId) -> Self {
        self.lowest = Some(id);
        self
    }

    /// Searches no further once this time has passed. The batch may then be short, or even empty, and
    /// [`Batch::next`] goes on from where the search got to. Default: no limit.
    pub fn search_time(mut self, time: Duration) -> Self {
        self.search_time = time;
        self
    }

    /// The most jobs in one call: from 1 to 1,000. Default: 100, but no limit for
    /// [`retry_many`](Client::retry_many).
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }

    /// Only the jobs that are also in one of these states, or `None` if there can be none.
    pub(super) fn narrowed_to(mut self, states: &[JobState]) -> Option<Self> {
        let own = std::mem::take(&mut self.query.states);
        self.query
            .states
            .extend(states.iter().filter(|state| own.is_empty() || own.contains(state)));
        (!self.query.states.is_empty()).then_some(self)
    }

    pub(super) fn check(&self) -> Result<()> {
        let Query { queue, kind, key, tenant, .. } = &self.query;
        let names =
            [("queue name", queue), ("kind", kind), ("key", key), ("tenant's name", tenant)];
        for (what, name) in names {
            name.iter().try_for_each(|name| check_name(what, name))?;
        }
        match self.limit {
            None | Some(1..=LONGEST_BATCH) => Ok(()),
            _ => Err(Error::Invalid("a filter's limit must be from 1 to 1000".to_owned())),
        }
    }
}

/// What one call with a [`Filter`] found or changed, newest first, and where to go on from.
///
/// Paging is stable: a job that matches throughout is met exactly once, whatever else changes.
#[derive(Clone, Debug)]
#[must_use = "this is only one batch; go on from `next`"]
pub struct Batch<T> {
    items: Vec<T>,
    passed_over: Vec<JobId>,
    next: Option<JobId>,
}

impl<T> Batch<T> {
    /// The jobs found, or the ids of those changed.
    pub fn items(&self) -> &[T] {
        &self.items
    }

    /// The same, owned.
    pub fn into_items(self) -> Vec<T> {
        self.items
    }

    /// What to give to [`Filter::before`] for the next batch, or `None` at the end.
    pub fn next(&self) -> Option<JobId> {
        self.next
    }
}

impl Batch<JobId> {
    /// The jobs that matched but were not changed, such as the parents that a
    /// [delete](Client::delete) spares, or those whose change a constraint or trigger rejects.
    pub fn passed_over(&self) -> &[JobId] {
        &self.passed_over
    }
}

/// A call that changes a job returns whether it did: `false` means that the job is missing, or is in
/// a state that the change does not apply to. After a lost connection it can also mean that the
/// call's own first try made the change. If the future is dropped, the change may still be made.
impl Client {
    /// Lists one batch of jobs. It is cut short at about 8 MiB of text. Cancel safe.
    pub async fn list(&self, filter: Filter) -> Result<Batch<JobRecord>> {
        filter.check()?;
        let began = tokio::time::Instant::now();
        let (Filter { mut query, limit, lowest, search_time }, mut items, mut bytes) =
            (filter, Vec::new(), 0);
        query.limit = limit.unwrap_or(query.limit);
        loop {
            let asked = Arc::new(query.clone());
            let mut page = self.call(|| self.store.list(Arc::clone(&asked))).await?;
            page.jobs.retain(|job| Some(job.id) >= lowest);
            page.next.take_if(|next| Some(*next) <= lowest);
            (query.before, query.limit) = (page.next, query.limit.saturating_sub(page.jobs.len()));
            for job in page.jobs {
                bytes += job.text_bytes();
                items.push(JobRecord::new(job));
            }
            if page.next.is_none()
                || query.limit == 0
                || bytes >= 8 << 20
                || began.elapsed() >= search_time
            {
                return Ok(Batch { items, passed_over: Vec::new(), next: page.next });
            }
        }
    }

    /// Waits until the job is final, and reads it. It looks at least four times a second.
    ///
    /// Fails with [`Error::NotFound`] if the job is deleted or pruned first. Cancel safe, so put a
    /// timeout around it if you need one.
    pub async fn wait(&self, id: JobId) -> Result<JobRecord> {
        let mut pause = Duration::from_millis(4);
        loop {
            match self.job(id).await?.ok_or(Error::NotFound(id))? {
                job if job.state().is_final() => return Ok(job),
                _ => tokio::time::sleep(pause).await,
            }
            pause = (pause * 5 / 4).min(Duration::from_millis(250));
        }
    }

    /// [Waits](Self::wait) for a job of kind `J`, and gives its [output](JobRecord::output_of). Cancel safe.
    pub async fn wait_for_output<J: Job<Output: DeserializeOwned>>(
        &self,
        id: JobId,
    ) -> Result<J::Output> {
        self.wait(id).await?.output_of::<J>()
    }

    /// Cancels a job that is not final.
    ///
    /// A running job's handler is cancelled within about a second, and then dropped as after a
    /// timeout. If the run completes the job or fails it for good, that stands. The job gives up its
    /// unique key at once, unless that has a window.
    pub async fn cancel(&self, id: JobId) -> Result<bool> {
        self.change(id, Action::Cancel { keep: self.keep_cancelled }).await
    }

    /// Moves the start time of a job that is neither running nor final.
    pub async fn reschedule(&self, id: JobId, time: SystemTime) -> Result<bool> {
        self.change(id, reschedule(time)?).await
    }

    /// Removes a job that is not running. To its dependants, an unfinished job was cancelled.
    ///
    /// A job that has ended stays while a dependant may still read it: one that is not final or, if
    /// the job completed, one that could be retried. Delete such dependants first.
    pub async fn delete(&self, id: JobId) -> Result<bool> {
        self.change(id, Action::Delete).await
    }

    /// [Cancels](Self::cancel) one batch of the jobs that match.
    pub async fn cancel_many(&self, filter: Filter) -> Result<Batch<JobId>> {
        self.change_many(filter, Action::Cancel { keep: self.keep_cancelled }).await
    }

    /// [Reschedules](Self::reschedule) one batch of the jobs that match.
    pub async fn reschedule_many(&self, filter: Filter, time: SystemTime) -> Result<Batch<JobId>> {
        self.change_many(filter, reschedule(time)?).await
    }

    /// [Deletes](Self::delete) one batch of the jobs that match.
    pub async fn delete_many(&self, filter: Filter) -> Result<Batch<JobId>> {
        self.change_many(filter, Action::Delete).await
    }

    pub(super) async fn change(&self, id: JobId, action: Action) -> Result<bool> {
        let ids = [id];
        Ok(!self.call(|| self.store.change(&ids, &[], action.clone())).await?.is_empty())
    }

    /// Passes over the jobs whose change the store rejects. That is an error only if it changed none
    /// of any part.
    pub(super) async fn change_all(
        &self,
        parts: Vec<(&[JobId], &Action)>,
        states: &[JobState],
    ) -> Result<Vec<JobId>> {
        let (mut changed, mut rejection) = (Vec::new(), None);
        for (ids, action) in parts {
            let change = |part| self.call(move || self.store.change(part, states, action.clone()));
            let sifted = sift(ids, change).await?;
            changed.extend(sifted.replies.into_iter().flatten());
            for (id, error) in sifted.rejected {
                tracing::warn!(%id, error = describe(&error), "the store rejected a change to a job");
                rejection.get_or_insert(error);
            }
        }
        rejection.filter(|_| changed.is_empty()).map_or(Ok(changed), Err)
    }

    async fn change_many(&self, filter: Filter, action: Action) -> Result<Batch<JobId>> {
        let states = filter.query.states.clone();
        let found = self.list(filter).await?;
        // Ending the newest first unblocks no job that is about to be ended, and unpins parents in time.
        let ids: Vec<_> = found.items.iter().map(JobRecord::id).collect();
        let items = self.change_all(vec![(&ids, &action)], &states).await?;
        let changed: HashSet<_> = items.iter().collect();
        let passed_over = ids.into_iter().filter(|id| !changed.contains(id)).collect();
        Ok(Batch { items, passed_over, next: found.next })
    }
}

fn reschedule(time: SystemTime) -> Result<Action> {
    let options = JobOptions::new().start_at(time);
    options.check().map(|()| Action::Reschedule(options.order().1))
}
