//! The kinds that a worker leaves to others: those that it cannot decode, and those too long for its known end.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::state::Runs;
use crate::run::{Run, fits};
use crate::stop::{Fate, Phase};

/// This many undecodable jobs in a row show that their kind has changed, and not just that one job is bad.
const STREAK: usize = 10;
/// How long such a kind is left to other workers, before this one tries it again.
const REST: Duration = Duration::from_secs(3);
const FORGET: Duration = Duration::from_secs(60);

/// To hand a job back is much quicker than to run it. So a worker that went on claiming what it cannot decode
/// would keep those jobs from the workers that can.
#[derive(Default)]
pub(in crate::worker) struct Streaks(BTreeMap<String, Streak>);

struct Streak {
    jobs: usize,
    /// That of the last.
    queue: String,
    last_at: Instant,
    resting: bool,
    /// Whether no other worker could take the kind. To rest would then only hold up its good jobs.
    alone: bool,
}

impl Streaks {
    /// Returns whether it is the kind's first undecodable job in a while.
    pub(super) fn note(&mut self, run: &Run, fate: Fate) -> bool {
        let kind = &run.claim.kind;
        if fate != Fate::Undecodable {
            // A rest runs its course, since a job that began long ago says nothing of those that are ready.
            if let Some(streak) =
                self.0.get_mut(kind).filter(|it| !it.resting && fate != Fate::Unstarted)
            {
                streak.jobs = 0;
            }
            return false;
        }
        let earlier = self.0.remove(kind);
        let (jobs, alone) =
            earlier.as_ref().map_or((1, false), |it| (it.jobs.saturating_add(1), it.alone));
        let (queue, last_at, resting) =
            (run.queue.clone(), run.link.clock.now(), jobs >= STREAK && !alone);
        self.0.insert(kind.clone(), Streak { jobs, queue, last_at, resting, alone });
        earlier.is_none()
    }

    pub(in crate::worker) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The kinds that seem to have changed.
    pub(in crate::worker) fn kinds(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|(_, streak)| streak.jobs >= STREAK).map(|(kind, _)| kind)
    }

    /// `has_other` says whether another worker could take a kind in a queue. Returns whether a rest has ended.
    pub(in crate::worker) fn review(
        &mut self,
        has_other: impl Fn(&String, &String) -> bool,
        now: Instant,
    ) -> bool {
        let mut any_ended = false;
        for (kind, streak) in self.0.iter_mut().filter(|(_, streak)| streak.jobs >= STREAK) {
            streak.alone = !has_other(kind, &streak.queue);
            if streak.alone || now >= streak.last_at + REST {
                any_ended |= std::mem::take(&mut streak.resting);
            }
        }
        self.0.retain(|_, streak| now < streak.last_at + FORGET);
        any_ended
    }
}

impl Runs {
    /// The kinds to claim, unless those are all.
    pub(super) fn kinds_to_claim(&self) -> Option<Vec<String>> {
        let resting =
            self.streaks.0.iter().filter(|(_, streak)| streak.resting).map(|(kind, _)| kind);
        let mut left_out = Vec::from_iter(resting.chain(self.too_long()));
        left_out.sort_unstable();
        let kinds =
            self.settings.handlers.keys().filter(|kind| left_out.binary_search(kind).is_err());
        (!left_out.is_empty()).then(|| kinds.cloned().collect())
    }

    /// The kinds that would usually be cut short by the known end.
    pub(in crate::worker) fn too_long(&self) -> impl Iterator<Item = &String> {
        let left = self.time_to_end();
        let kinds = left.map(|_| self.settings.handlers.keys()).into_iter().flatten();
        kinds.filter(move |kind| self.is_too_long(kind, left))
    }

    pub(super) fn time_to_end(&self) -> Option<Duration> {
        self.shared.stop.latest_entry(Phase::Cancelling).map(|at| at - Instant::now())
    }

    pub(super) fn is_too_long(&self, kind: &str, left: Option<Duration>) -> bool {
        // One that has never been timed gets its chance, unless being cut short would fail it.
        let time = || {
            let policy = self.settings.handlers.get(kind)?.options.stored.policy;
            let usual = self.link.usual.get(kind)?.run();
            usual.or(policy.at_most_once().then(|| policy.timeout()))
        };
        left.is_some_and(|left| time().is_some_and(|time| !fits(time, left)))
    }
}
