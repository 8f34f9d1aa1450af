//! Putting messages into mailboxes, and parking and waking the jobs that wait for them.

use winddown_core::store::{Address, Delivery, MAILBOX_LIMIT, Mark, Message};
use winddown_core::{JobId, JobState};

use super::reports::Ending;
use super::{Standing, Transition};
use crate::fault::Outcome;
use crate::mailbox;
use crate::params::params;
use crate::statements::{Statements, integer};

/// What a message holds.
#[derive(Clone, Copy)]
pub(super) enum Contents<'a> {
    Sent { key: &'a str, text: &'a str },
    Report(&'a Ending),
    Journal(&'a str),
}

impl Transition<'_> {
    pub(crate) fn send(&mut self, message: &Message) -> Outcome<Delivery> {
        // A job in the inbox may be a duplicate, or take a unique key.
        self.empty_inbox()?;
        let Message { to, name, key, text } = message;
        let id = match to {
            Address::Job(id) => Some(*id),
            Address::Holder(key) => self.holder(key, self.now)?,
        };
        let job = id.map_or(Ok(None), |id| Standing::read(self.connection, id))?;
        let Some(job) = job else { return Ok(Delivery::Unknown) };
        let was_sent = include_str!("../sql/mail/was_sent.sql");
        if job.has_mailbox && self.connection.any(was_sent, (job.id.as_bytes(), name, key))? {
            return Ok(Delivery::Repeated(job.id));
        } else if job.state.is_final() {
            return Ok(Delivery::Final(job.id, job.state));
        } else if job.sent_count >= integer(MAILBOX_LIMIT) {
            return Ok(Delivery::Full(job.id));
        }
        let count = "UPDATE winddown_jobs SET sent_count = sent_count + 1 WHERE seq = ?1";
        self.connection.run(count, [job.seq])?;
        if self.deliver(&job, name, Contents::Sent { key, text })? {
            self.wake_parked(job.id)?;
        }
        Ok(Delivery::Delivered(job.id))
    }

    /// Adds a message. Returns whether the job must now be [woken](Self::wake_parked).
    pub(super) fn deliver(
        &self,
        job: &Standing,
        name: &str,
        contents: Contents<'_>,
    ) -> Outcome<bool> {
        self.open_mailbox(job)?;
        let (key, report, text) = match contents {
            Contents::Sent { key, text } => (Some(key), None, Some(text)),
            Contents::Report(ending) => (None, Some(ending), ending.text.as_deref()),
            Contents::Journal(text) => (None, None, Some(text)),
        };
        let id = job.id.as_bytes();
        let position = mailbox::count(self.connection, job.id, name)?.saturating_add(1);
        let values = params![
            id,
            name,
            position,
            self.now,
            key,
            report.map(|ending| ending.job.as_bytes()),
            report.map(|ending| ending.state.as_str()),
            report.and_then(|ending| ending.cancel_cause.as_ref()),
            report.and_then(|ending| ending.cancelled_by),
            text,
        ];
        self.connection.run(include_str!("../sql/mail/add.sql"), values)?;
        let passes_mark = include_str!("../sql/mail/passes_mark.sql");
        Ok(job.has_mailbox
            && job.is_pending()
            && self.connection.any(passes_mark, (id, name, position))?)
    }

    /// Call this before giving a job a message, a mark or a child.
    pub(super) fn open_mailbox(&self, job: &Standing) -> Outcome<()> {
        if !job.has_mailbox {
            let id = job.id.as_bytes();
            // An earlier job may have had the same id.
            if self.connection.run("DELETE FROM winddown_old_mailboxes WHERE job = ?1", [id])? > 0 {
                self.connection.run(mailbox::DELETE, [id])?;
            }
            let note = "UPDATE winddown_jobs SET has_mailbox = 1 WHERE seq = ?1";
            self.connection.run(note, [job.seq])?;
        }
        Ok(())
    }

    /// Gives marks to a job that has just been scheduled, and has none.
    pub(super) fn park(&mut self, job: &Standing, marks: &[Mark]) -> Outcome<()> {
        if marks.is_empty() {
            return Ok(());
        }
        self.open_mailbox(job)?;
        for Mark { name, count } in marks {
            let add = "REPLACE INTO winddown_marks (job, name, count) VALUES (?1, ?2, ?3)";
            self.connection.run(add, (job.id.as_bytes(), name, count))?;
        }
        self.wake_parked(job.id)
    }

    /// Makes a job ready, if it is parked and has a message beyond a mark.
    pub(crate) fn wake_parked(&mut self, id: JobId) -> Outcome<()> {
        let wake = include_str!("../sql/mail/wake.sql");
        for (seq, has_tenant) in self.connection.all(wake, (id.as_bytes(), self.now))? {
            self.clear_marks(id)?;
            self.join_lane(seq, has_tenant, JobState::Ready)?;
            self.wake = true;
        }
        Ok(())
    }

    pub(super) fn clear_marks(&self, id: JobId) -> Outcome<()> {
        self.connection.run("DELETE FROM winddown_marks WHERE job = ?1", [id.as_bytes()]).map(drop)
    }
}
