//! The ways in which a run or a job ends.

use rusqlite::params;
use winddown_core::store::{Next, Settlement};
use winddown_core::{JobId, JobState};

use super::{Release, Standing, Transition};
use crate::database::{Outcome, Statements};

/// Forgetting this many of a job's parents is about as much work as one step of a release.
const PARENTS_PER_STEP: usize = 50;

/// Core's `CancelCause`, in a form that can be matched in full.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    Requested,
    Replaced(JobId),
    Parent(JobId),
}

impl Transition<'_> {
    /// Takes a job out of the running state, whatever its ties. Returns false if the settlement is stale.
    pub(crate) fn settle(&mut self, settlement: &Settlement) -> Outcome<bool> {
        let Settlement { job, token, next, tally, suspect, history, .. } = settlement;
        let job = Standing::read(self.connection, *job)?;
        let Some(job) = job.filter(|job| job.token == Some(*token)) else { return Ok(false) };
        let (state, due_at, prune_at, output) = match (next, job.cancel_keep) {
            (Next::Finish { state, output, keep }, _) => {
                (*state, job.due_at, Some(self.after(*keep)), output.as_ref())
            }
            (_, Some(keep)) => {
                (JobState::Cancelled, job.due_at, Some(self.now.saturating_add(keep)), None)
            }
            (Next::Requeue, None) => (JobState::Ready, job.due_at, None, None),
            (Next::Schedule(delay), None) => (JobState::Scheduled, self.after(*delay), None, None),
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
            prune_at,
            output,
        ];
        self.connection.run(include_str!("../sql/settle.sql"), values)?;
        self.wake |= job.limited || !state.is_final();
        if state.is_final() {
            self.ended(&job, state)?;
            self.release()?;
        }
        Ok(true)
    }

    /// Cancels a job that is neither running nor final, and keeps it for `keep` milliseconds.
    pub(super) fn cancel(&mut self, job: &Standing, cause: Cause, keep: i64) -> Outcome<()> {
        let (cause, by) = match &cause {
            Cause::Requested => ("requested", None),
            Cause::Replaced(by) => ("replaced", Some(by.as_bytes())),
            Cause::Parent(by) => ("parent", Some(by.as_bytes())),
        };
        let values = (job.seq, cause, by, self.now, self.now.saturating_add(keep));
        self.connection.run(include_str!("../sql/cancel.sql"), values)?;
        self.ended(job, JobState::Cancelled)
    }

    pub(super) fn delete(&mut self, job: &Standing) -> Outcome<()> {
        self.connection.run("DELETE FROM winddown_jobs WHERE seq = ?1", [job.seq])?;
        // Deleting the highest `seq` lets a new job take it unnoticed.
        self.wake = true;
        if job.state.is_final() { Ok(()) } else { self.ended(job, JobState::Cancelled) }
    }

    /// Every end comes here, with the job as it stood before. Frees what the job held, and notes
    /// the releases that this sets off.
    fn ended(&mut self, job: &Standing, state: JobState) -> Outcome<()> {
        let id = job.id.as_bytes();
        if let Some(key) = &job.unique_key {
            let free = "DELETE FROM winddown_unique_keys WHERE key = ?1 AND holder = ?2";
            self.connection.run(free, (key, id))?;
        }
        if let Some(key) = &job.key {
            let in_progress = job.state != JobState::Waiting;
            if in_progress {
                self.free_slot(&key.name)?;
            }
            // The next in line may have a higher limit than the one that has left it.
            if in_progress || job.in_line {
                self.releases.push_back(Release::Line(key.name.clone()));
            }
        }
        if job.has_parents {
            self.connection.run(include_str!("../sql/unpin.sql"), [id])?;
            let forget = "DELETE FROM winddown_dependencies WHERE dependant = ?1";
            let parents = self.connection.run(forget, [id])?;
            self.steps = self.steps.saturating_sub(parents / PARENTS_PER_STEP);
        }
        if job.awaited {
            let completed = state == JobState::Completed;
            self.releases.push_back(Release::Dependants {
                parent: job.id,
                round: job.round,
                completed,
            });
        }
        Ok(())
    }
}
