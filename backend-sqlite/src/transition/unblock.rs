//! Unblocking, in bounded steps, the jobs that waited for one that has ended, and cancelling its children.

use std::sync::Once;

use rusqlite::Connection;
use winddown_core::store::UnixMs;
use winddown_core::{JobId, JobState};

use super::end::Cause;
use super::{Standing, Transition};
use crate::cells::Maybe;
use crate::database::write_again;
use crate::fault::{Fault, Outcome};
use crate::params::params;
use crate::rows::Id;
use crate::statements::{Driver, Statements, integer};

/// How many stored unblocks one exchange tries in transactions of their own.
const MOST_APART: usize = 8;

/// Jobs that the end of another may change.
#[derive(Clone)]
pub(super) enum Unblock {
    /// The line of this key.
    Line(String),
    /// Those that waited for this end of a parent. The parent itself may since have been retried
    /// or deleted, and have new dependants that wait for its next end.
    Dependants {
        parent: JobId,
        retries: i64,
        completed: bool,
        /// The changes to those with lower ids were rejected in this call. It is not stored.
        from: Vec<u8>,
    },
    /// Those that this end of a caller cancels. The fields are as for dependants.
    Children { caller: JobId, retries: i64, from: Vec<u8> },
    /// A parked caller that could not be woken together with a report.
    Wake(JobId),
}

impl Unblock {
    pub(super) fn store(&self, connection: &dyn Driver) -> Outcome<()> {
        let values = match self {
            Self::Line(key) => (Some(key), None, None, None, None),
            Self::Dependants { parent, retries, completed, .. } => {
                (None, Some(parent.as_bytes()), Some(retries), Some(completed), None)
            }
            Self::Children { caller, retries, .. } => {
                (None, None, Some(retries), None, Some(caller.as_bytes()))
            }
            Self::Wake(caller) => (None, None, None, None, Some(caller.as_bytes())),
        };
        connection.run(include_str!("../sql/leave_unblock.sql"), values).map(drop)
    }

    /// Takes the oldest one out of the store. A damaged one comes back as the line of no key.
    fn take(connection: &dyn Driver) -> Outcome<Option<Self>> {
        let oldest: Option<(i64, _, _, _, _, _)> =
            connection.first(include_str!("../sql/oldest_unblock.sql"), [])?;
        let Some((seq, Maybe(key), Maybe(parent), retries, completed, Maybe(caller))) = oldest
        else {
            return Ok(None);
        };
        let unblock = match (
            parent.map(JobId::from_bytes),
            caller.map(JobId::from_bytes),
            retries,
            completed,
        ) {
            (Some(parent), _, Some(retries), Some(completed)) => {
                Self::Dependants { parent, retries, completed, from: Vec::new() }
            }
            (_, Some(caller), Some(retries), _) => {
                Self::Children { caller, retries, from: Vec::new() }
            }
            (_, Some(caller), None, _) => Self::Wake(caller),
            _ => Self::Line(key.unwrap_or_default()),
        };
        connection.run("DELETE FROM winddown_unblocks WHERE seq = ?1", [seq])?;
        Ok(Some(unblock))
    }
}

pub(crate) fn unblocks_left(connection: &Connection) -> Outcome<bool> {
    connection.any("SELECT 1 FROM winddown_unblocks", [])
}

/// Does some of what earlier calls left. What it cannot finish goes to the back, so that one large
/// unblock does not hold up the others. Returns whether it is worth calling again at once.
pub(crate) fn resume_unblocks(connection: &Connection, now: UnixMs) -> Outcome<bool> {
    Transition::run(connection, now, |transition| {
        while transition.steps > 0 && transition.resume_oldest()? {}
        Ok(transition.advanced && (!transition.unblocks.is_empty() || unblocks_left(connection)?))
    })
}

/// Resumes a few stored unblocks, each in a transaction of its own, since a savepoint cannot contain
/// `RAISE(ROLLBACK)` or a deferred foreign key. Returns whether any got further.
pub(crate) fn resume_apart(connection: &mut Connection) -> Outcome<bool> {
    let stored: Vec<(i64,)> =
        connection.all("SELECT 1 FROM winddown_unblocks LIMIT ?1", [integer(MOST_APART)])?;
    let mut advanced = false;
    for _ in stored {
        let resumed = write_again(connection, |connection, now| {
            Transition::run(connection, now, |own| own.resume_oldest().map(|_| own.advanced))
        });
        match resumed {
            Err(fault) if fault.is_rejection() => {
                warn(&fault);
                // It goes to the back.
                write_again(connection, |connection, _| {
                    Unblock::take(connection)?.map_or(Ok(()), |unblock| unblock.store(connection))
                })?;
            }
            resumed => advanced |= resumed?,
        }
    }
    Ok(advanced)
}

fn warn(fault: &Fault) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!("jobs stay waiting while a change to one is rejected: {fault}");
    });
}

impl Transition<'_> {
    /// Works on the oldest stored unblock, and returns whether there was one.
    fn resume_oldest(&mut self) -> Outcome<bool> {
        let Some(unblock) = Unblock::take(self.connection)? else { return Ok(false) };
        self.unblocks.push_back(unblock);
        self.unblock()?;
        // Even one that finds nothing to do is work.
        self.steps = self.steps.saturating_sub(1);
        if !self.advanced {
            // Workers that were woken for these would only wake each other again.
            self.rejected.extend(self.unblocks.drain(..));
        }
        Ok(true)
    }

    /// Works through the unblocks that have been set off, for as long as steps are left. A change
    /// that is rejected is left for later.
    pub(super) fn unblock(&mut self) -> Outcome<()> {
        // A savepoint copies the pages that change under it, so one serves for all the steps if it can.
        let all = |own: &mut Self| {
            while own.can_step() {
                own.step()?;
            }
            Ok(())
        };
        if self.can_step()
            && let Err(fault) = self.attempt(all)?
        {
            warn(&fault);
            while self.can_step() {
                if self.attempt(Self::step)?.is_err() {
                    self.step_over()?;
                }
            }
        }
        Ok(())
    }

    fn can_step(&self) -> bool {
        self.steps > 0 && !self.unblocks.is_empty()
    }

    /// Changes the next job of the first unblock, or ends that unblock if it has none.
    fn step(&mut self) -> Outcome<()> {
        let Some(unblock) = self.unblocks.pop_front() else { return Ok(()) };
        let stepped = match (&unblock, self.next_job(&unblock)?) {
            (Unblock::Line(key), _) => self.let_through(key)?,
            (Unblock::Wake(caller), _) => self.wake_parked(*caller).map(|()| false)?,
            (Unblock::Dependants { parent, completed, .. }, Some(id)) => {
                self.tell_dependant(id, *parent, *completed).map(|()| true)?
            }
            (Unblock::Children { .. }, Some(id)) => self.cancel_child(&id).map(|()| true)?,
            (Unblock::Dependants { from, .. } | Unblock::Children { from, .. }, None) => {
                if !from.is_empty() {
                    self.rejected.push(unblock);
                    return Ok(());
                }
                false
            }
        };
        self.advanced = true;
        if stepped {
            self.steps = self.steps.saturating_sub(1);
            // The line that a child has left moves before the next child is cancelled.
            let line_first = matches!(unblock, Unblock::Children { .. })
                && matches!(self.unblocks.front(), Some(Unblock::Line(_)));
            self.unblocks.insert(line_first.into(), unblock);
        }
        Ok(())
    }

    /// Leaves the job whose step was rejected. In a line, no other job may overtake it.
    fn step_over(&mut self) -> Outcome<()> {
        self.steps = self.steps.saturating_sub(1);
        let Some(mut unblock) = self.unblocks.pop_front() else { return Ok(()) };
        if let Some(id) = self.next_job(&unblock)?
            && let Unblock::Dependants { from, .. } | Unblock::Children { from, .. } = &mut unblock
        {
            // The lowest value that is above the id.
            *from = [id, vec![0]].concat();
            self.unblocks.push_front(unblock);
        } else {
            self.rejected.push(unblock);
        }
        Ok(())
    }

    /// The id of the next dependant or child, if the unblock is of those.
    fn next_job(&self, unblock: &Unblock) -> Outcome<Option<Vec<u8>>> {
        let (read, job, retries, from) = match unblock {
            Unblock::Dependants { parent, retries, from, .. } => {
                (include_str!("../sql/next_dependant.sql"), parent, retries, from)
            }
            Unblock::Children { caller, retries, from } => {
                (include_str!("../sql/mail/next_child.sql"), caller, retries, from)
            }
            Unblock::Line(_) | Unblock::Wake(_) => return Ok(None),
        };
        Ok(self.connection.first(read, (job.as_bytes(), retries, from))?.map(|(id,)| id))
    }

    /// Tells a dependant of its parent's end.
    fn tell_dependant(&mut self, id: Vec<u8>, parent: JobId, completed: bool) -> Outcome<()> {
        let connection = self.connection;
        let told =
            "UPDATE winddown_dependencies SET retries = NULL WHERE dependant = ?1 AND parent = ?2";
        connection.run(told, params![id, parent.as_bytes()])?;
        // Only plain SQL can have left it damaged, missing, or waiting for something else.
        let Ok(id) = Id::try_from(id) else { return Ok(()) };
        // To read the whole job for each of its parents would take quadratic time, since it lists them all.
        let can_be_cancelled =
            "SELECT 1 FROM winddown_jobs WHERE id = ?1 AND keep_after_parent IS NOT NULL";
        let is_cancelled = !completed && connection.any(can_be_cancelled, [id])?;
        if !is_cancelled && connection.any(include_str!("../sql/awaits_parents.sql"), [id])? {
            return Ok(());
        }
        let job = Standing::read(connection, JobId::from_bytes(id))?;
        let Some(job) = job.filter(|job| job.state == JobState::Waiting && !job.in_line) else {
            return Ok(());
        };
        if let Some(keep) = job.keep_after_parent.filter(|_| is_cancelled) {
            self.cancel(&job, Cause::Parent(parent), keep)?;
        } else {
            let due_at = self.due_once_unblocked(job.due_at, job.created_at);
            let position = self.join_line(job.key.as_ref(), due_at)?;
            let is_let_through = job.key.is_some() && position.0 != JobState::Waiting;
            let due_at =
                is_let_through.then(|| self.due_once_let_through(job.due_at, job.created_at));
            self.put(job.seq, job.has_tenant, position, due_at)?;
        }
        Ok(())
    }
}
