//! What the worker believes that it holds, and what it does when the store disagrees.

use std::collections::{HashMap, HashSet};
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
        // A job that was put back under its run may have been claimed again by this very worker.
        let mut latest = HashMap::new();
        for claim in
            self.entries.values().filter(|e| e.stage < Stage::Answered).map(|e| &e.run.claim)
        {
            let exchange = latest.entry(claim.job).or_default();
            *exchange = claim.token.exchange.max(*exchange);
        }
        let is_lost = |Claim { job, token, .. }: &Claim| {
            (missing.contains(job) && token.exchange <= as_of)
                || latest.get(job) > Some(&token.exchange)
        };
        let lost = |run: &Run| is_lost(&run.claim) && !run.completed_in_tx();
        self.spawn_last_chance(
            self.last_chance.as_ref().is_some_and(|held| is_lost(&held.job.claim)),
            now,
        );
        let running = self.entries.values().filter(|entry| entry.stage <= Stage::Working);
        running.filter(|entry| lost(&entry.run)).for_each(|entry| self.reporter.lost(&entry.run));
        self.cancel_where(lost, CancelReason::LeaseLost, now + self.settings.lease / 10);
        unknown.retain(|claim| claim.token.exchange <= as_of);
        unknown
    }
}
