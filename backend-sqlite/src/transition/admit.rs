//! Letting a job in, when it is enqueued or retried: its unique key, its caller, its parents, and then its key.

use winddown_core::store::{Collision, Key, NewJob, UniqueKey, UnixMs, millis, read_state};
use winddown_core::{Error, JobId, JobState};

use super::end::Cause;
use super::keys::Position;
use super::{Standing, Transition};
use crate::cells::{Lossy, Maybe};
use crate::fault::Outcome;
use crate::params::params;
use crate::rows::{self, Id};
use crate::statements::Statements;
use crate::{follow_ups, lanes, long_args, removed};

/// A parent that is stored.
struct Parent {
    id: JobId,
    state: JobState,
    retries: i64,
}

impl Parent {
    fn cancels(&self) -> bool {
        matches!(self.state, JobState::Failed | JobState::Cancelled)
    }
}

/// How a job's claim to its unique key has ended.
pub(super) enum Contest {
    Won { replaced: Option<JobId>, latest_due: Option<UnixMs> },
    Lost { holder: JobId },
}

impl Transition<'_> {
    pub(crate) fn enqueue(&mut self, jobs: &[NewJob]) -> Outcome<Vec<Collision>> {
        let now = self.now;
        self.admit_all(jobs, |_| now)
    }

    /// The window of a tick's unique key begins at the tick, however late it is enqueued.
    pub(crate) fn enqueue_ticks(&mut self, jobs: &[NewJob]) -> Outcome<Vec<Collision>> {
        let now = self.now;
        self.admit_all(jobs, |job| job.due.resolve(now))
    }

    fn admit_all(
        &mut self,
        jobs: &[NewJob],
        window_start: impl Fn(&NewJob) -> UnixMs,
    ) -> Outcome<Vec<Collision>> {
        if !jobs.iter().all(NewJob::is_plain) {
            self.empty_inbox()?;
        }
        let known = removed::among(self.connection, jobs)?;
        let new = jobs.split(|job| known.contains(&job.id));
        let mut collisions = Vec::new();
        for group in new.flat_map(|jobs| jobs.chunk_by(|a, b| a.is_plain() && a.is_like(b))) {
            match group {
                [job] if !job.is_plain() => {
                    let collision = |holder| Collision { job: job.id, holder };
                    collisions.extend(self.admit(job, window_start(job))?.map(collision));
                }
                plain => {
                    long_args::store_with(self.connection, plain, || self.insert_plain(plain))?
                }
            }
        }
        Ok(collisions)
    }

    /// Returns the holder that the job replaced or was left out for.
    fn admit(&mut self, job: &NewJob, window_start: UnixMs) -> Outcome<Option<JobId>> {
        let stored = "SELECT replaced FROM winddown_jobs WHERE id = ?1";
        if let Some((Maybe(replaced),)) =
            self.connection.first::<(Maybe<Id>,)>(stored, [job.id.as_bytes()])?
        {
            return Ok(replaced.map(JobId::from_bytes));
        }
        if self.has_reported(job)? {
            return Ok(None);
        }
        let contest = match &job.unique {
            Some(unique) => self.contest(job.id, unique, self.now, window_start)?,
            None => Contest::Won { replaced: None, latest_due: None },
        };
        match contest {
            Contest::Lost { holder } => {
                // An unknown parent is refused even in a job that is left out.
                self.parents(job)?;
                self.report_duplicate(job, holder).map(|()| Some(holder))
            }
            Contest::Won { replaced, latest_due } => {
                self.insert(job, replaced, latest_due).map(|()| replaced)
            }
        }
    }

    /// Gives a job its unique key, unless another held that at the time of the enqueue and stays.
    pub(super) fn contest(
        &mut self,
        job: JobId,
        unique: &UniqueKey,
        enqueued_at: UnixMs,
        window_start: UnixMs,
    ) -> Outcome<Contest> {
        let mut replaced = None;
        let mut latest_due = unique.max_wait.map(|wait| enqueued_at.saturating_add(millis(wait)));
        if let Some(holder) = self.holder(&unique.key, enqueued_at)? {
            let Some(keep) = unique.replace else { return Ok(Contest::Lost { holder }) };
            match Standing::read(self.connection, holder)? {
                Some(old) if old.is_pending() => {
                    self.cancel(&old, Cause::Replaced(job), millis(keep))?;
                    self.unblock()?;
                    replaced = Some(holder);
                    latest_due =
                        latest_due.map(|own| old.latest_due.map_or(own, |old| old.min(own)));
                }
                Some(old) if old.state == JobState::Running => {
                    self.cancel_later(&old, Cause::Replaced(job), millis(keep))?;
                }
                _ => {}
            }
        }
        let until = unique.window.map(|window| window_start.saturating_add(millis(window)));
        self.hold(&unique.key, job, until)?;
        Ok(Contest::Won { replaced, latest_due })
    }

    fn insert(
        &mut self,
        job: &NewJob,
        replaced: Option<JobId>,
        latest_due: Option<UnixMs>,
    ) -> Outcome<()> {
        let parents = self.parents(job)?;
        let keep_after_parent = job.parents.as_ref().and_then(|parents| parents.cancel).map(millis);
        let by_caller =
            job.caller.as_ref().map_or(Ok(None), |caller| self.add_child(job.id, caller))?;
        let by_parent = parents.iter().find(|parent| parent.cancels());
        let cancelled =
            by_caller.or(by_parent.map(|parent| Cause::Parent(parent.id)).zip(keep_after_parent));
        let due_at = job.due.resolve(self.now).min(latest_due.unwrap_or(UnixMs::MAX));
        self.tie(job.id, &parents)?;
        let (state, place) = match cancelled {
            Some(_) => (JobState::Waiting, None),
            None => self.wait_for(&parents, job.key.as_ref(), due_at)?,
        };
        let values = params![
            job.id.as_bytes(),
            job.queue,
            job.kind,
            job.priority,
            state.as_str(),
            self.now,
            due_at,
            job.options,
            long_args::inline(job),
            job.unique.as_ref().filter(|unique| unique.window.is_none()).map(|unique| &unique.key),
            replaced.as_ref().map(JobId::as_bytes),
            job.key.as_ref().map(|key| &key.name),
            job.key.as_ref().map(|key| key.limit),
            place,
            keep_after_parent,
            job.parents.as_ref().map(|parents| rows::pack(&parents.ids)),
            job.never_ahead,
            job.tenant,
            job.start_by.map(|time| time.resolve(self.now)),
            latest_due,
            job.caller.as_ref().map(|caller| caller.job.as_bytes()),
            job.follow_up.is_some(),
        ];
        let insert =
            || self.connection.run(include_str!("../sql/insert_job.sql"), values).map(drop);
        long_args::store_with(self.connection, std::slice::from_ref(job), insert)?;
        if let Some(follow_up) = &job.follow_up {
            follow_ups::store(self.connection, job.id, follow_up)?;
        }
        if state == JobState::Ready && !job.tenant.is_empty() {
            lanes::add(
                self.connection,
                (&job.queue, &job.kind, job.priority.into()),
                [&*job.tenant],
            )?;
        }
        if let Some((cause, keep)) = cancelled
            && let Some(job) = Standing::read(self.connection, job.id)?
        {
            self.cancel(&job, cause, keep)?;
        }
        Ok(())
    }

    /// Admits a failed or cancelled job again, and returns whether it could.
    pub(super) fn retry(&mut self, job: &Standing) -> Outcome<bool> {
        if job.is_late(self.now) {
            return Ok(false);
        }
        let mut parents = Vec::new();
        for id in self.parent_ids(job)? {
            parents.extend(self.parent(id)?);
        }
        if job.keep_after_parent.is_some() && parents.iter().any(Parent::cancels) {
            return Ok(false);
        }
        if let Some(key) = &job.unique_key
            && self.holder(key, self.now)?.is_some_and(|holder| holder != job.id)
        {
            return Ok(false);
        }
        if job.astray {
            self.connection.run(include_str!("../sql/leave_line.sql"), [job.seq])?;
            self.ended(job, job.state)?;
            self.unblock()?;
        }
        if let Some(key) = &job.unique_key {
            self.hold(key, job.id, None)?;
        }
        if job.has_parents {
            let unpin = "DELETE FROM winddown_pins WHERE dependant = ?1";
            self.connection.run(unpin, [job.id.as_bytes()])?;
        }
        self.tie(job.id, &parents)?;
        let (state, place) = self.wait_for(&parents, job.key.as_ref(), self.now)?;
        let values = (job.seq, state.as_str(), place, self.now);
        self.connection.run(include_str!("../sql/retry.sql"), values)?;
        self.join_lane(job.seq, job.has_tenant, state)?;
        self.wake = true;
        Ok(true)
    }

    /// Makes a waiting job wait afresh, when it comes from the inbox or what it waited for has been
    /// lost. A parent that is not stored counts as deleted.
    pub(super) fn readmit(&mut self, job: &Standing) -> Outcome<()> {
        let mut parents = Vec::new();
        for id in self.parent_ids(job)? {
            let deleted = Parent { id, state: JobState::Cancelled, retries: 0 };
            parents.push(self.parent(id)?.unwrap_or(deleted));
        }
        let forget = "DELETE FROM winddown_dependencies WHERE dependant = ?1";
        self.connection.run(forget, [job.id.as_bytes()])?;
        self.tie(job.id, &parents)?;
        let due_at = self.due_once_unblocked(job.due_at, job.created_at);
        match parents.iter().find(|parent| parent.cancels()).zip(job.keep_after_parent) {
            Some((parent, keep)) => self.cancel(job, Cause::Parent(parent.id), keep),
            None => {
                let position = self.wait_for(&parents, job.key.as_ref(), due_at)?;
                self.put(job.seq, job.has_tenant, position, None)
            }
        }
    }

    fn parent_ids(&self, job: &Standing) -> Outcome<Vec<JobId>> {
        let read = "SELECT parents FROM winddown_jobs WHERE seq = ?1 AND parents IS NOT NULL";
        let (ids,): (Vec<u8>,) = self.connection.first(read, [job.seq])?.unwrap_or_default();
        Ok(rows::unpack(&ids))
    }

    fn tie(&self, job: JobId, parents: &[Parent]) -> Outcome<()> {
        for Parent { id, state, retries } in parents {
            let tie = "REPLACE INTO winddown_dependencies (dependant, parent, retries) \
                       VALUES (?1, ?2, ?3)";
            let awaited = (!state.is_final()).then_some(retries);
            self.connection.run(tie, (job.as_bytes(), id.as_bytes(), awaited))?;
        }
        Ok(())
    }

    /// Where a job with these parents goes. The caller must put it there.
    fn wait_for(&self, parents: &[Parent], key: Option<&Key>, due_at: UnixMs) -> Outcome<Position> {
        if parents.iter().all(|parent| parent.state.is_final()) {
            self.join_line(key, due_at)
        } else {
            Ok((JobState::Waiting, None))
        }
    }

    fn parents(&self, job: &NewJob) -> Outcome<Vec<Parent>> {
        let ids = job.parents.iter().flat_map(|parents| &parents.ids);
        ids.map(|&id| self.parent(id)?.ok_or_else(|| Error::unknown_parent(id).into())).collect()
    }

    fn parent(&self, id: JobId) -> Outcome<Option<Parent>> {
        let read = "SELECT state, retries FROM winddown_jobs WHERE id = ?1";
        let found = self.connection.first(read, [id.as_bytes()])?;
        Ok(found.map(|(Lossy(state), retries)| Parent { id, state: read_state(&state).0, retries }))
    }

    pub(super) fn holder(&self, key: &str, at: UnixMs) -> Outcome<Option<JobId>> {
        let holder = self.connection.first(include_str!("../sql/unique_holder.sql"), (key, at))?;
        Ok(holder.map(|(id,)| JobId::from_bytes(id)))
    }

    fn hold(&self, key: &str, job: JobId, until: Option<UnixMs>) -> Outcome<()> {
        let hold =
            "REPLACE INTO winddown_unique_keys (key, holder, expires_at) VALUES (?1, ?2, ?3)";
        self.connection.run(hold, (key, job.as_bytes(), until)).map(drop)
    }
}
