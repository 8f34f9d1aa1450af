//! The mends that change a job's state. Each looks at the job afresh, since the mend of another job
//! may have changed it.

use winddown_core::store::Mend;
use winddown_core::{JobId, JobState};

use super::{Standing, Transition, Unblock};
use crate::cells::Stored;
use crate::fault::Outcome;
use crate::statements::Statements;

impl Transition<'_> {
    /// Ends a job that cannot be read as failed. Returns false if it is running.
    pub(crate) fn fail(&mut self, id: JobId, mend: &Mend) -> Outcome<bool> {
        match Standing::read(self.connection, id)? {
            Some(job) if job.state == JobState::Running => return Ok(false),
            Some(job) if job.is_pending() || job.astray => {
                let values = (job.seq, self.now, self.after(mend.keep), &mend.history);
                self.connection.run(include_str!("../sql/fail.sql"), values)?;
                self.ended(&job, JobState::Failed)?;
            }
            _ => {}
        }
        self.unblock().map(|()| true)
    }

    /// Completes the end of a job that plain SQL has made final.
    pub(crate) fn close(&mut self, id: JobId, mend: &Mend) -> Outcome<()> {
        if let Some(job) = Standing::read(self.connection, id)?.filter(|job| job.astray) {
            let values = (job.seq, self.now, self.after(mend.keep));
            self.connection.run(include_str!("../sql/close.sql"), values)?;
            self.ended(&job, job.state)?;
        }
        self.unblock()
    }

    /// Gives a waiting job something to wait for, or lets it go on.
    pub(crate) fn resume(&mut self, id: JobId) -> Outcome<()> {
        let job = Standing::read(self.connection, id)?;
        if let Some(job) = job.filter(|job| job.state == JobState::Waiting) {
            self.readmit(&job)?;
        }
        self.unblock()
    }

    /// Makes the report of a child that is final or, as if it had been deleted, of one that is not stored.
    pub(crate) fn report_lost(&mut self, row: &Stored, id: Option<JobId>) -> Outcome<()> {
        let Some(id) = id else {
            let forget = "DELETE FROM winddown_children WHERE child = ?1";
            return self.connection.run(forget, [row.param()]).map(drop);
        };
        let job = Standing::read(self.connection, id)?;
        self.report_end(id, job.map_or(JobState::Cancelled, |job| job.state))?;
        self.unblock()
    }

    /// Cancels a child that its caller's end has missed.
    pub(crate) fn cancel_lost(&mut self, id: JobId) -> Outcome<()> {
        self.cancel_child(id.as_bytes())?;
        self.unblock()
    }

    /// Puts a key's count right, and moves its line.
    pub(crate) fn reopen(&mut self, key: &Stored) -> Outcome<()> {
        self.recount(key.param())?;
        self.unblocks.extend(key.text().map(Unblock::Line));
        self.unblock()
    }
}
