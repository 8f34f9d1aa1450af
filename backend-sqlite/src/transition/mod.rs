//! Every change of a job's state other than a claim, inside the caller's transaction.

mod admit;
mod end;
mod inbox;
mod keys;
mod mail;
mod mend;
mod plain;
mod reports;
mod standing;
mod unblock;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rusqlite::Connection;
use winddown_core::store::{Action, JobEdit, Settlement, UnixMs, millis};
use winddown_core::{JobId, JobState};

pub(crate) use self::inbox::BATCH;
use self::standing::Standing;
use self::unblock::Unblock;
pub(crate) use self::unblock::{resume_apart, resume_unblocks, unblocks_left};
use crate::database::{write, write_again};
use crate::fault::{Fault, Outcome};
use crate::locking::MOST_ROWS;
use crate::statements::{Driver, Statements};
use crate::{journal, lanes, long_args, mailbox, watch};

/// How many waiting jobs one call may unblock. The rest are left to workers' exchanges.
const STEPS: usize = 2000;

/// How many of the settlements' unblocks share a savepoint. It keeps a copy of each page that they change.
const UNBLOCKS_TOGETHER: usize = 64;

/// The changes of one call.
pub(crate) struct Transition<'a> {
    connection: &'a dyn Driver,
    now: UnixMs,
    /// What the ends so far have set off, and the steps that are left for it.
    unblocks: VecDeque<Unblock>,
    steps: usize,
    /// The unblocks of which only rejected changes are left. They are stored too, but wake nobody.
    rejected: Vec<Unblock>,
    /// The lanes that jobs have left. They are deleted at the end if they are empty then, so that a job
    /// that replaces another keeps its tenant's turn.
    left_lanes: BTreeSet<i64>,
    /// Whether any unblock has got further.
    advanced: bool,
    /// Whether workers have something to look for, other than a new row.
    wake: bool,
}

impl<'a> Transition<'a> {
    /// Runs `body`, stores the unblocks that it left undone, and wakes workers if need be.
    pub(crate) fn run<T>(
        connection: &'a dyn Driver,
        now: UnixMs,
        body: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let mut transition = Self {
            connection,
            now,
            unblocks: VecDeque::new(),
            steps: STEPS,
            rejected: Vec::new(),
            left_lanes: BTreeSet::new(),
            advanced: false,
            wake: false,
        };
        let value = body(&mut transition)?;
        for unblock in transition.unblocks.iter().chain(&transition.rejected) {
            unblock.store(connection)?;
        }
        for lane in transition.left_lanes {
            lanes::delete_if_empty(connection, lane)?;
        }
        if transition.wake || !transition.unblocks.is_empty() {
            watch::wake_workers(connection)?;
        }
        Ok(value)
    }

    /// Runs `body` in a transaction of its own. If that is rejected, an unblock may be the cause, so it
    /// runs `body` once more and leaves the unblocks to the workers.
    pub(crate) fn commit<T>(
        connection: &mut Connection,
        body: impl Fn(&mut Transition<'_>) -> Outcome<T>,
    ) -> Outcome<T> {
        match write(connection, |connection, now| Transition::run(connection, now, &body)) {
            Err(fault) if fault.is_rejection() => write_again(connection, |connection, now| {
                Transition::run(connection, now, |transition| {
                    transition.leave_unblocks();
                    body(transition)
                })
            }),
            result => result,
        }
    }

    /// Whether the changes so far give workers something to look for, other than a new row.
    pub(crate) fn wakes(&self) -> bool {
        self.wake
    }

    /// From here on, unblocks are only stored.
    pub(crate) fn leave_unblocks(&mut self) {
        self.steps = 0;
    }

    /// Runs `body`. If a write in it is rejected, undoes it alone, and gives the rejection as the inner
    /// error. A rejection that has rolled back the whole transaction is an outer error.
    pub(crate) fn attempt<T>(
        &mut self,
        body: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<Result<T, Fault>> {
        let before = (self.unblocks.clone(), self.steps, self.advanced, self.wake);
        let rejected = self.rejected.len();
        self.connection.run("SAVEPOINT winddown_attempt", [])?;
        let result = match body(self) {
            Err(fault) if fault.is_rejection() && self.connection.in_transaction()? => {
                self.connection.run("ROLLBACK TO winddown_attempt", [])?;
                (self.unblocks, self.steps, self.advanced, self.wake) = before;
                self.rejected.truncate(rejected);
                Err(fault)
            }
            result => Ok(result?),
        };
        self.connection.run("RELEASE winddown_attempt", [])?;
        Ok(result)
    }

    /// Applies the action to the first job, and to as many more as hold the write lock only briefly.
    /// Says of each whether it was changed.
    pub(crate) fn change_some(
        &mut self,
        jobs: &[JobId],
        states: &[JobState],
        action: &Action,
    ) -> Outcome<Vec<bool>> {
        let (mut changed, mut rows, mut has_mail) = (Vec::new(), 0, false);
        for id in jobs {
            let job = Standing::read(self.connection, *id)?;
            rows += job.as_ref().map_or(0, |job| job.rows);
            has_mail |= job.as_ref().is_some_and(|job| job.has_mailbox);
            let follows = job.as_ref().is_some_and(|job| job.has_follow_up);
            changed.push(job.map_or(Ok(false), |job| self.change(job, states, action))?);
            // Long follow-ups use up the steps.
            if rows >= MOST_ROWS || follows && self.steps == 0 {
                break;
            }
        }
        if has_mail && *action == Action::Delete {
            mailbox::delete_old(self.connection)?;
        }
        Ok(changed)
    }

    fn change(&mut self, job: Standing, states: &[JobState], action: &Action) -> Outcome<bool> {
        let state =
            if job.state == JobState::Scheduled { self.state_at(job.due_at) } else { job.state };
        if !states.is_empty() && !states.contains(&state) {
            return Ok(false);
        }
        match action {
            Action::Cancel { keep } => {
                if !self.request_cancel(&job, end::Cause::Requested, millis(*keep))? {
                    return Ok(false);
                }
            }
            Action::Retry | Action::RetryWith(_)
                if matches!(state, JobState::Failed | JobState::Cancelled) =>
            {
                let retried = self.retry(&job)?;
                if retried && let Action::RetryWith(entry) = action {
                    journal::add(self.connection, job.seq, entry)?;
                }
                return Ok(retried);
            }
            Action::Reschedule(due) if job.is_pending() => {
                let due_at = due.resolve(self.now);
                let state = if state == JobState::Waiting { state } else { self.state_at(due_at) };
                let values = (job.seq, state.as_str(), due_at, self.now);
                self.connection.run(include_str!("../sql/reschedule.sql"), values)?;
                self.leave_lane(&job)?;
                self.join_lane(job.seq, job.has_tenant, state)?;
                self.wake = true;
            }
            Action::Delete if state != JobState::Running => {
                if !self.delete(&job)? {
                    return Ok(false);
                }
            }
            Action::Edit(edits)
                if !matches!(state, JobState::Running | JobState::Completed)
                    && let Some(edit) = edits.get(&job.id) =>
            {
                self.edit(&job, edit)?;
            }
            Action::Retry
            | Action::RetryWith(_)
            | Action::Reschedule(_)
            | Action::Delete
            | Action::Edit(_) => {
                return Ok(false);
            }
        }
        self.unblock()?;
        Ok(true)
    }

    fn edit(&mut self, job: &Standing, edit: &JobEdit) -> Outcome<()> {
        let JobEdit { queue, priority, args, options } = edit;
        self.leave_lane(job)?;
        let values = (job.seq, queue, priority.map(i64::from), options);
        self.connection.run(include_str!("../sql/edit.sql"), values)?;
        args.iter().try_for_each(|args| long_args::replace(self.connection, job.seq, args))?;
        self.wake |= job.is_pending();
        self.join_lane(job.seq, job.has_tenant, job.state)
    }

    /// Cancels the first job if it is late, and as many more as hold the write lock only briefly.
    /// Returns how many it cancelled.
    pub(crate) fn cancel_late(&mut self, jobs: &[JobId], keep: Duration) -> Outcome<usize> {
        let (mut cancelled, mut rows) = (0, 0);
        for id in jobs {
            let job = Standing::read(self.connection, *id)?;
            if let Some(job) = job.filter(|job| job.is_pending() && job.is_late(self.now)) {
                self.cancel(&job, end::Cause::TooLate, millis(keep))?;
                self.unblock()?;
                (cancelled, rows) = (cancelled + 1, rows + job.rows);
            }
            if rows >= MOST_ROWS {
                break;
            }
        }
        Ok(cancelled)
    }

    /// Returns the jobs whose settlements were stale.
    pub(crate) fn settle_all(&mut self, settlements: &[Settlement]) -> Outcome<Vec<JobId>> {
        let mut stale = Vec::new();
        for (settlement, done) in settlements.iter().zip(self.finish_plain(settlements)?) {
            if !done && !self.end_run(settlement)? {
                stale.push(settlement.job);
            }
            if self.unblocks.len() >= UNBLOCKS_TOGETHER {
                self.unblock()?;
            }
        }
        self.unblock().map(|()| stale)
    }

    /// Call this after giving a job a state that may be ready.
    fn join_lane(&self, seq: i64, has_tenant: bool, state: JobState) -> Outcome<()> {
        if has_tenant && state == JobState::Ready {
            self.connection.run(include_str!("../sql/lanes/add_for_job.sql"), [seq])?;
        }
        Ok(())
    }

    /// Call this when a job stops being ready other than by a claim, and while it is still stored.
    fn leave_lane(&mut self, job: &Standing) -> Outcome<()> {
        if job.has_tenant && (job.state == JobState::Ready || job.astray) {
            let lane = self.connection.first(include_str!("../sql/lanes/of_job.sql"), [job.seq])?;
            self.left_lanes.extend(lane.map(|(lane,): (i64,)| lane));
        }
        Ok(())
    }

    /// The state of a job that nothing but its due time holds back.
    fn state_at(&self, due_at: UnixMs) -> JobState {
        if due_at > self.now { JobState::Scheduled } else { JobState::Ready }
    }

    /// A job that was due when it was stored is due now, even if the clock has been set back since.
    fn due_once_unblocked(&self, due_at: UnixMs, created_at: UnixMs) -> UnixMs {
        if due_at <= created_at { self.now } else { due_at }
    }

    fn after(&self, duration: Duration) -> UnixMs {
        self.now.saturating_add(millis(duration))
    }
}
