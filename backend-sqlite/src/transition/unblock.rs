//! Unblocking, in bounded steps, the jobs that waited for one that has ended.

use std::collections::VecDeque;
use std::sync::Once;

use rusqlite::{Connection, params};
use winddown_core::store::UnixMs;
use winddown_core::{JobId, JobState};

use super::end::Cause;
use super::{Standing, Transition};
use crate::cells::Maybe;
use crate::fault::Outcome;
use crate::rows::Id;
use crate::statements::Statements;

/// Waiting jobs that may be able to go on.
#[derive(Clone)]
pub(super) enum Unblock {
    /// The line of this key.
    Line(String),
    /// Those that waited for this end of a parent. The parent itself may since have been retried
    /// or deleted, and have new dependants that wait for its next end.
    Dependants { parent: JobId, retries: i64, completed: bool },
}

impl Unblock {
    pub(super) fn store(&self, connection: &Connection) -> Outcome<()> {
        let values = match self {
            Self::Line(key) => (Some(key), None, None, None),
            Self::Dependants { parent, retries, completed } => {
                (None, Some(parent.as_bytes()), Some(retries), Some(completed))
            }
        };
        connection.run(include_str!("../sql/leave_unblock.sql"), values).map(drop)
    }

    /// Takes the oldest one out of the store. A damaged one comes back as the line of no key.
    fn take(connection: &Connection) -> Outcome<Option<Self>> {
        let oldest: Option<(i64, _, _, _, _)> =
            connection.first(include_str!("../sql/oldest_unblock.sql"), [])?;
        let Some((seq, Maybe(key), Maybe(parent), retries, completed)) = oldest else {
            return Ok(None);
        };
        let unblock = match (parent.map(JobId::from_bytes), retries, completed) {
            (Some(parent), Some(retries), Some(completed)) => {
                Self::Dependants { parent, retries, completed }
            }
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
/// unblock does not hold up the others. Returns whether one was rejected, which also goes to the back.
pub(crate) fn resume_unblocks(connection: &Connection, now: UnixMs) -> Outcome<bool> {
    static WARNING: Once = Once::new();
    Transition::run(connection, now, |transition| {
        while transition.steps > 0
            && let Some(unblock) = Unblock::take(connection)?
        {
            let wake = transition.wake;
            connection.run("SAVEPOINT unblock", [])?;
            transition.unblocks.push_back(unblock.clone());
            match transition.unblock() {
                // It must not fail every exchange of every worker.
                Err(fault) if fault.is_rejection() && !connection.is_autocommit() => {
                    WARNING.call_once(|| {
                        tracing::warn!(
                            "jobs stay waiting while a change to one is rejected: {fault}"
                        );
                    });
                    connection.run("ROLLBACK TO unblock", [])?;
                    (transition.unblocks, transition.wake) = (VecDeque::new(), wake);
                    return unblock.store(connection).map(|()| true);
                }
                result => result?,
            }
            connection.run("RELEASE unblock", [])?;
            // Even one that finds nothing to do is work.
            transition.steps = transition.steps.saturating_sub(1);
        }
        Ok(false)
    })
}

impl Transition<'_> {
    /// Works through the unblocks that have been set off, for as long as steps are left.
    pub(super) fn unblock(&mut self) -> Outcome<()> {
        while self.steps > 0
            && let Some(unblock) = self.unblocks.pop_front()
        {
            let stepped = match &unblock {
                Unblock::Line(key) => self.let_through(key)?,
                Unblock::Dependants { parent, retries, completed } => {
                    self.tell_dependant(*parent, *retries, *completed)?
                }
            };
            if stepped {
                self.steps = self.steps.saturating_sub(1);
                self.unblocks.push_front(unblock);
            }
        }
        Ok(())
    }

    /// Tells the next dependant of its parent's end, and returns whether there was one.
    fn tell_dependant(&mut self, parent: JobId, retries: i64, completed: bool) -> Outcome<bool> {
        let connection = self.connection;
        let next: Option<(Vec<u8>,)> = connection
            .first(include_str!("../sql/next_dependant.sql"), (parent.as_bytes(), retries))?;
        let Some((id,)) = next else { return Ok(false) };
        let told =
            "UPDATE winddown_dependencies SET retries = NULL WHERE dependant = ?1 AND parent = ?2";
        connection.run(told, params![id, parent.as_bytes()])?;
        // Only plain SQL can have left it damaged, missing, or waiting for something else.
        let Ok(id) = Id::try_from(id) else { return Ok(true) };
        let job = Standing::read(connection, JobId::from_bytes(id))?;
        let Some(job) = job.filter(|job| job.state == JobState::Waiting && !job.in_line) else {
            return Ok(true);
        };
        if let Some(keep) = job.keep_after_parent.filter(|_| !completed) {
            self.cancel(&job, Cause::Parent(parent), keep)?;
        } else if !connection.any(include_str!("../sql/awaits_parents.sql"), [id])? {
            let due_at = self.due_once_unblocked(job.due_at, job.created_at);
            let position = self.join_line(job.key.as_ref(), due_at)?;
            self.put(job.seq, position)?;
        }
        Ok(true)
    }
}
