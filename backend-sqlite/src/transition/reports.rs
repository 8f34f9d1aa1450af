//! What a job's end means for its caller, its children and its follow-up.

use winddown_core::store::{Caller, FollowUp, NewJob, millis};
use winddown_core::{JobId, JobState};

use super::end::Cause;
use super::mail::Contents;
use super::{Standing, Transition, Unblock};
use crate::cells::{Lossy, Maybe};
use crate::fault::Outcome;
use crate::rows::Id;
use crate::statements::Statements;
use crate::{follow_ups, long_args};

/// Copying this many bytes is about as much work as one step of an unblock.
const BYTES_PER_STEP: usize = 64 << 10;

/// How a job ended, as a report stores it.
pub(super) struct Ending {
    pub(super) job: JobId,
    pub(super) state: JobState,
    pub(super) cancel_cause: Option<String>,
    pub(super) cancelled_by: Option<Id>,
    pub(super) text: Option<String>,
    tenant: Option<String>,
}

impl Transition<'_> {
    /// Whether the job is a child that has ended, or been left out.
    pub(super) fn has_reported(&self, job: &NewJob) -> Outcome<bool> {
        let Some(caller) = &job.caller else { return Ok(false) };
        let ids = [caller.job.as_bytes(), job.id.as_bytes()];
        self.connection.any(include_str!("../sql/mail/has_reported.sql"), ids)
    }

    /// Ties a new child to its caller. If the caller has ended, gives the cause and the time to keep the
    /// child for, with which it must be cancelled.
    pub(super) fn add_child(&self, child: JobId, caller: &Caller) -> Outcome<Option<(Cause, i64)>> {
        let keep = caller.cancel.map(millis);
        let live = Standing::read(self.connection, caller.job)?.filter(|job| !job.state.is_final());
        let mut retries = None;
        if let Some(job) = live.filter(|_| keep.is_some()) {
            self.open_mailbox(&job)?;
            retries = Some(job.retries);
        }
        let values = (child.as_bytes(), caller.job.as_bytes(), &caller.name, keep, retries);
        self.connection.run(include_str!("../sql/mail/add_child.sql"), values)?;
        Ok(keep.filter(|_| retries.is_none()).map(|keep| (Cause::Caller(caller.job), keep)))
    }

    /// Cancels a child whose caller has ended.
    pub(super) fn cancel_child(&mut self, id: &[u8]) -> Outcome<()> {
        let untie = "UPDATE winddown_children SET retries = NULL WHERE child = ?1 \
                     RETURNING child, caller, keep";
        let tie = self.connection.all(untie, [id])?.pop();
        // Only plain SQL can have left it damaged, missing or final.
        let Some((Maybe(Some(child)), Maybe(Some(caller)), Some(keep))) = tie else {
            return Ok(());
        };
        if let Some(job) = Standing::read(self.connection, JobId::from_bytes(child))? {
            self.request_cancel(&job, Cause::Caller(JobId::from_bytes(caller)), keep)?;
        }
        Ok(())
    }

    /// Reports a child's end, if it is its first. Call this before its row is removed.
    pub(super) fn report_end(&mut self, child: JobId, state: JobState) -> Outcome<()> {
        let untie = "DELETE FROM winddown_children WHERE child = ?1 RETURNING caller, name";
        let tie = self.connection.all(untie, [child.as_bytes()])?.pop();
        let Some((Maybe(Some(caller)), Lossy(name))) = tie else { return Ok(()) };
        let ending = self.ending(child, state)?;
        self.report(JobId::from_bytes(caller), &name, &ending)
    }

    /// Reports that a child was left out for the holder of its unique key.
    pub(super) fn report_duplicate(&mut self, job: &NewJob, holder: JobId) -> Outcome<()> {
        let Some(caller) = &job.caller else { return Ok(()) };
        let cause = Cause::Replaced(holder);
        let (cause, by) = cause.columns();
        let ending = Ending {
            job: job.id,
            state: JobState::Cancelled,
            cancel_cause: Some(cause.to_owned()),
            cancelled_by: by.copied(),
            text: None,
            tenant: None,
        };
        self.report(caller.job, &caller.name, &ending)
    }

    fn report(&mut self, caller: JobId, name: &str, ending: &Ending) -> Outcome<()> {
        let Some(job) = Standing::read(self.connection, caller)? else { return Ok(()) };
        // If the change to the caller is rejected, the child's end is saved all the same.
        if self.deliver(&job, name, Contents::Report(ending))?
            && (self.steps == 0 || self.attempt(|own| own.wake_parked(caller))?.is_err())
        {
            self.unblocks.push_back(Unblock::Wake(caller));
        }
        Ok(())
    }

    /// Makes the follow-up of a job that has not completed. Call this before its row is removed.
    pub(super) fn follow_up(&mut self, job: &Standing, state: JobState) -> Outcome<()> {
        let Some(follow_up) = follow_ups::read(self.connection, job.id)? else {
            tracing::warn!("job {} has ended, and its follow-up is missing or damaged", job.id);
            return Ok(());
        };
        let (mut bytes, ending) = (follow_up.text_bytes(), self.ending(job.id, state)?);
        let FollowUp { queue, kind, args, options, priority, never_ahead } = follow_up;
        let id = JobId::generate();
        let new = NewJob::builder().id(id).queue(queue).kind(kind).args(args);
        let new = new.tenant(ending.tenant.clone().unwrap_or_default()).maybe_options(options);
        let new = [new.priority(priority).never_ahead(never_ahead).build()];
        long_args::store_with(self.connection, &new, || self.insert_plain(&new))?;
        self.wake = true;

        let Some(mut made) = Standing::read(self.connection, id)? else { return Ok(()) };
        self.deliver(&made, FollowUp::FAILURE, Contents::Report(&ending))?;
        made.has_mailbox = true;
        let read = "SELECT entry FROM winddown_journal WHERE job = ?1 ORDER BY number";
        let entries = self.connection.all(read, [job.seq])?;
        let journal = Vec::from_iter(entries.into_iter().map(|(Lossy(entry),)| entry)).join("\n");
        if !journal.is_empty() {
            self.deliver(&made, FollowUp::JOURNAL, Contents::Journal(&journal))?;
        }
        bytes += journal.len();
        self.steps = self.steps.saturating_sub(bytes / BYTES_PER_STEP);
        Ok(())
    }

    /// What is damaged, or not stored, is left out.
    fn ending(&self, job: JobId, state: JobState) -> Outcome<Ending> {
        let read = include_str!("../sql/mail/ending.sql");
        let row = self.connection.first(read, (job.as_bytes(), state.as_str()))?;
        let (Maybe(cancel_cause), Maybe(cancelled_by), Maybe(text), Maybe(tenant)) =
            row.unwrap_or((Maybe(None), Maybe(None), Maybe(None), Maybe(None)));
        Ok(Ending { job, state, cancel_cause, cancelled_by, text, tenant })
    }
}
