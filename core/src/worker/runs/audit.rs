//! What the worker believes that it holds, and what it does when the store disagrees.

use std::collections::HashSet;
use std::time::Instant;

use super::state::{Runs, Stage};
use crate::error::CancelReason;
use crate::id::JobId;
use crate::run::Run;
use crate::store::{Audit, Claim};

impl Runs {
    /// The jobs that it holds, as of the exchange whose number comes with them.
    pub(in crate::worker) fn believed(&self) -> (Vec<JobId>, i64) {
        let runs = self.entries.values().filter(|entry| entry.stage < Stage::Answered);
        let waiting = self.queues.held().chain(&self.last_chance).map(|held| held.job.claim.job);
        (runs.map(|entry| entry.run.claim.job).chain(waiting).collect(), self.exchanged)
    }

    /// Ends the runs whose jobs are no longer this worker's, since they may be running elsewhere.
    /// Returns the jobs that the store has on this worker and that it will never settle.
    ///
    /// Exchanges go on during an audit, so what one after `as_of` has claimed is left out.
    pub(in crate::worker) fn audited(
        &mut self,
        audit: Audit,
        as_of: i64,
        now: Instant,
    ) -> Vec<Claim> {
        let (missing, mut unknown) = (HashSet::<_>::from_iter(audit.missing), audit.unknown);
        let lost = |run: &Run| {
            missing.contains(&run.claim.job)
                && run.claim.token.exchange <= as_of
                && !run.completed_in_tx()
        };
        let running = self.entries.values().filter(|entry| entry.stage <= Stage::Working);
        running.filter(|entry| lost(&entry.run)).for_each(|entry| self.reporter.lost(&entry.run));
        self.cancel_where(lost, CancelReason::LeaseLost, now + self.settings.lease / 10);
        unknown.retain(|claim| claim.token.exchange <= as_of);
        unknown
    }
}
