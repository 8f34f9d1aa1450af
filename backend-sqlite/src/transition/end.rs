//! The ways in which a run or a job ends.

use winddown_core::store::{Next, Settlement};
use winddown_core::{JobId, JobState};

use super::{Standing, Transition, Unblock};
use crate::fault::{Fault, Outcome};
use crate::params::params;
use crate::removed;
use crate::rows::Id;
use crate::statements::Statements;

/// Forgetting this many of a job's parents is about as much work as one step of an unblock.
const PARENTS_PER_STEP: usize = 50;

/// Core's `CancelCause`, in a form that can be matched in full.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    Requested,
    Replaced(JobId),
    Parent(JobId),
    TooLate,
    Caller(JobId),
}

impl Cause {
    /// Its `cancel_cause` and `cancelled_by`.
    pub(super) fn columns(&self) -> (&str, Option<&Id>) {
        match self {
            Self::Requested => ("requested", None),
            Self::Replaced(by) => ("replaced", Some(by.as_bytes())),
            Self::Parent(by) => ("parent", Some(by.as_bytes())),
            Self::TooLate => ("too_late", None),
            Self::Caller(by) => ("caller", Some(by.as_bytes())),
        }
    }
}

impl Transition<'_> {
    /// Settles in the application's transaction. Returns false if the settlement is stale.
    pub(crate) fn settle(&mut self, settlement: &Settlement) -> Outcome<bool> {
        // A job in the inbox may be a duplicate of this one, or go before its dependants in a line.
        self.empty_inbox()?;
        let is_settled = self.end_run(settlement)?;
        self.unblock().map(|()| is_settled)
    }

    /// Takes a job out of the running state, whatever its ties. Returns false if the settlement is stale.
    /// The caller must [unblock](Self::unblock) what that sets off.
    pub(super) fn end_run(&mut self, settlement: &Settlement) -> Outcome<bool> {
        let Settlement { job, token, next, tally, suspect, history } = settlement;
        let job = Standing::read(self.connection, *job)?;
        let Some(job) = job.filter(|job| job.token == Some(*token)) else { return Ok(false) };
        // A run that fails is failed even if its cancel was requested, but not if it was replaced.
        let cancelled = job.keep_after_cancel.filter(|_| match next {
            Next::Finish { state, .. } => job.is_replaced && *state != JobState::Completed,
            Next::Requeue | Next::Schedule(_) | Next::Park { .. } => true,
        });
        let (state, due_at, expires_at, output) = match (cancelled, next) {
            (Some(keep), _) => {
                (JobState::Cancelled, job.due_at, Some(self.now.saturating_add(keep)), None)
            }
            (None, Next::Finish { state, output, keep }) => {
                (*state, job.due_at, Some(self.after(*keep)), output.as_ref())
            }
            (None, Next::Park { until, .. }) => (JobState::Scheduled, *until, None, None),
            (None, Next::Requeue) => (JobState::Ready, job.due_at, None, None),
            (None, Next::Schedule(delay)) => (JobState::Scheduled, self.after(*delay), None, None),
        };
        let values = params![
            job.seq,
            tally.attempts,
            tally.interruptions,
            tally.crashes,
            tally.crash_streak,
            suspect,
            history,
            state.as_str(),
            due_at,
            state.is_final().then_some(self.now),
            expires_at,
            output,
        ];
        self.connection.run(include_str!("../sql/settle.sql"), values)?;
        self.join_lane(job.seq, job.has_tenant, state)?;
        if job.limited {
            self.connection.run(include_str!("../sql/lanes/open_for_job.sql"), [job.seq])?;
        }
        self.wake |= job.limited || !state.is_final();
        if state.is_final() {
            return self.ended(&job, state).map(|()| true);
        }
        if job.has_mailbox {
            self.clear_marks(job.id)?;
        }
        if let Next::Park { marks, .. } = next {
            self.park(&job, marks)?;
        }
        Ok(true)
    }

    /// Cancels a job at once or, if it is running, when its run ends. Returns whether that changed it.
    pub(super) fn request_cancel(
        &mut self,
        job: &Standing,
        cause: Cause,
        keep: i64,
    ) -> Outcome<bool> {
        if job.is_pending() {
            self.cancel(job, cause, keep).map(|()| true)
        } else if job.state == JobState::Running {
            self.free_unique_key(job)?;
            self.cancel_later(job, cause, keep)
        } else {
            Ok(false)
        }
    }

    /// Cancels a job that is neither running nor final, and keeps it for `keep` milliseconds.
    pub(super) fn cancel(&mut self, job: &Standing, cause: Cause, keep: i64) -> Outcome<()> {
        let (cause, by) = cause.columns();
        let values = (job.seq, cause, by, self.now, self.now.saturating_add(keep));
        self.connection.run(include_str!("../sql/cancel.sql"), values)?;
        self.keep_unique_key(job)?;
        self.ended(job, JobState::Cancelled)
    }

    /// Gives a running job a cause, so that it does not start again. Returns whether that changed it.
    pub(super) fn cancel_later(&self, job: &Standing, cause: Cause, keep: i64) -> Outcome<bool> {
        let (cause, by) = cause.columns();
        let values = (job.seq, cause, by, keep);
        Ok(self.connection.run(include_str!("../sql/cancel_later.sql"), values)? > 0)
    }

    /// Deletes a job that is not running, unless it is pinned. Returns whether it did.
    pub(super) fn delete(&mut self, job: &Standing) -> Outcome<bool> {
        if job.is_pending() || job.astray {
            self.let_go(job, JobState::Cancelled)?;
        } else if self.connection.any(include_str!("../sql/is_pinned.sql"), [job.seq])? {
            return Ok(false);
        }
        removed::remember(self.connection, job.seq, job.created_at, self.now)?;
        self.remove_row(job).map(|()| true)
    }

    /// Its id is not remembered, since a job that the client finds to be a duplicate leaves no trace.
    pub(super) fn remove_duplicate(&mut self, job: &Standing) -> Outcome<()> {
        self.let_go(job, JobState::Cancelled)?;
        self.remove_row(job)
    }

    fn remove_row(&mut self, job: &Standing) -> Outcome<()> {
        // A trigger removes what is kept for it, and lists its mailbox as old.
        if self.connection.run("DELETE FROM winddown_jobs WHERE seq = ?1", [job.seq])? == 0 {
            return Err(Fault::Ignored);
        }
        // Deleting the highest `seq` lets a new job take it unnoticed.
        self.wake = true;
        Ok(())
    }

    /// Does nothing if the key has a window, or another job has taken it over.
    fn free_unique_key(&self, job: &Standing) -> Outcome<()> {
        let Some(key) = &job.unique_key else { return Ok(()) };
        let free = "DELETE FROM winddown_unique_keys WHERE key = ?1 AND holder = ?2";
        self.connection.run(free, (key, job.id.as_bytes())).map(drop)
    }

    /// For a job that is kept, as it stood before its end.
    pub(super) fn ended(&mut self, job: &Standing, state: JobState) -> Outcome<()> {
        if job.has_parents && state != JobState::Completed {
            self.connection.run(include_str!("../sql/add_pins.sql"), [job.id.as_bytes()])?;
        }
        self.let_go(job, state)
    }

    /// Every end comes here. Frees what the job held, makes its follow-up and its report, and notes the
    /// unblocks that this sets off.
    fn let_go(&mut self, job: &Standing, state: JobState) -> Outcome<()> {
        let (id, completed) = (job.id.as_bytes(), state == JobState::Completed);
        self.free_unique_key(job)?;
        self.leave_lane(job)?;
        if job.astray || job.state == JobState::Waiting && !job.in_line {
            self.leave_inbox(id)?;
        }
        if let Some(key) = &job.key {
            let in_progress = job.state != JobState::Waiting;
            if job.astray {
                // Its state does not tell whether it was in progress.
                self.recount(&key.name)?;
            } else if in_progress {
                self.free_slot(&key.name)?;
            }
            // The next in line may have a higher limit than the one that has left it.
            if in_progress || job.in_line {
                self.unblocks.push_front(Unblock::Line(key.name.clone()));
            }
        }
        if job.has_parents {
            // Few parents are marked, and the update is slow even if it finds none.
            if self.connection.any(include_str!("../sql/any_pinned_parent.sql"), [id])? {
                self.connection.run(include_str!("../sql/unpin.sql"), [id])?;
            }
            let forget = "DELETE FROM winddown_dependencies WHERE dependant = ?1";
            let parents = self.connection.run(forget, [id])?;
            self.steps = self.steps.saturating_sub(parents / PARENTS_PER_STEP);
        }
        if job.awaited {
            self.unblocks.push_back(Unblock::Dependants {
                parent: job.id,
                retries: job.retries,
                completed,
                from: Vec::new(),
            });
        }
        if job.has_children {
            let (caller, retries) = (job.id, job.retries);
            self.unblocks.push_back(Unblock::Children { caller, retries, from: Vec::new() });
        }
        if job.has_mailbox {
            self.clear_marks(job.id)?;
        }
        if job.has_follow_up && !completed {
            self.follow_up(job, state)?;
        }
        if job.has_caller {
            self.report_end(job.id, state)?;
        }
        Ok(())
    }
}
