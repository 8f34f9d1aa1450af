//! Each key's line, and its count of jobs in progress.

use winddown_core::JobState;
use winddown_core::store::{Key, UnixMs};

use super::Transition;
use crate::fault::Outcome;
use crate::params::Param;
use crate::statements::Statements;

/// A job's state, and its place if it is in its key's line.
pub(super) type Position = (JobState, Option<i64>);

impl Transition<'_> {
    /// Where a job goes once it waits for no parent. The caller must put it there.
    pub(super) fn join_line(&self, key: Option<&Key>, due_at: UnixMs) -> Outcome<Position> {
        if let Some(Key { name, limit }) = key {
            let line = self.connection.first(include_str!("../sql/key_line.sql"), [name])?;
            let (in_progress, last): (i64, Option<i64>) = line.unwrap_or_default();
            if last.is_some() || in_progress >= i64::from(*limit) {
                return Ok((JobState::Waiting, Some(last.unwrap_or(0).saturating_add(1))));
            }
            self.connection.run(include_str!("../sql/key_enter.sql"), [name])?;
        }
        Ok((self.state_at(due_at), None))
    }

    /// Lets the first in line through if there is room for it, and returns whether there was.
    pub(super) fn let_through(&mut self, key: &str) -> Outcome<bool> {
        let next = self.connection.first(include_str!("../sql/key_next.sql"), [key])?;
        let Some((seq, due_at, created_at, is_waiting, has_tenant)): Option<(i64, _, _, bool, _)> =
            next
        else {
            return Ok(false);
        };
        if !is_waiting {
            // Plain SQL has changed its state, and left it in the line.
            self.connection.run(include_str!("../sql/leave_line.sql"), [seq])?;
            return Ok(true);
        }
        self.connection.run(include_str!("../sql/key_enter.sql"), [key])?;
        let due_at = self.due_once_let_through(due_at, created_at);
        self.put(seq, has_tenant, (self.state_at(due_at), None), Some(due_at))?;
        Ok(true)
    }

    /// Counts one job less in progress.
    pub(super) fn free_slot(&self, key: &str) -> Outcome<()> {
        let last = "DELETE FROM winddown_keys WHERE name = ?1 AND in_progress <= 1";
        if self.connection.run(last, [key])? == 0 {
            let other = "UPDATE winddown_keys SET in_progress = in_progress - 1 WHERE name = ?1";
            self.connection.run(other, [key])?;
        }
        Ok(())
    }

    /// Sets the count from the key's jobs. That reads them all, so it is only for damage.
    pub(super) fn recount(&self, key: &dyn Param) -> Outcome<()> {
        self.connection.run("DELETE FROM winddown_keys WHERE name = CAST(?1 AS TEXT)", [key])?;
        self.connection.run(include_str!("../sql/key_recount.sql"), [key]).map(drop)
    }

    /// A job that its key lets through goes behind the jobs that are due already.
    pub(super) fn due_once_let_through(&self, due_at: UnixMs, created_at: UnixMs) -> UnixMs {
        self.due_once_unblocked(due_at, created_at).max(self.now)
    }

    /// Moves a waiting job on, with any new due time.
    pub(super) fn put(
        &mut self,
        seq: i64,
        has_tenant: bool,
        (state, place): Position,
        due_at: Option<UnixMs>,
    ) -> Outcome<()> {
        let put = "UPDATE winddown_jobs SET state = ?2, place = ?3, due_at = coalesce(?4, due_at) \
                   WHERE seq = ?1";
        self.connection.run(put, (seq, state.as_str(), place, due_at))?;
        self.join_lane(seq, has_tenant, state)?;
        self.wake |= state != JobState::Waiting;
        Ok(())
    }
}
