//! Giving jobs their slots, and taking back those that do not start.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::queues::Unslotted;
use super::state::{Entry, Runs, Stage};
use crate::run::{Run, RunKey, is_last_chance, is_suspect};
use crate::store::ClaimedJob;

/// A job that the application's runtime has not started in this long is handed back, and the worker
/// claims no more until the runtime moves again.
const STALL: Duration = Duration::from_secs(1);

impl Runs {
    /// Takes on jobs that the store has given to this worker.
    pub(in crate::worker) fn accept(&mut self, mut claimed: Vec<ClaimedJob>, now: Instant) {
        // Suspects first, and otherwise in order. The jobs are too large to sort for nothing.
        if claimed.iter().any(|job| is_suspect(job.claim.tally)) {
            claimed.sort_by_key(|job| !is_suspect(job.claim.tally));
        }
        self.unsaved += claimed.len();
        for job in claimed {
            let options = self.settings.options(&job.claim, &self.shared.log);
            if let Some(held) = self.queues.hold(Unslotted { job, options, since: now }) {
                // Those in front of it go first.
                self.spawn_held(now);
                self.spawn(held, now);
            }
        }
    }

    pub(super) fn spawn_held(&mut self, now: Instant) {
        for held in self.queues.let_go(!self.may_claim(), now) {
            self.spawn(held, now);
        }
    }

    /// Makes a job a run, which is handed back unless it can have a slot.
    pub(super) fn spawn(&mut self, Unslotted { job, options, .. }: Unslotted, now: Instant) {
        let key = self.next_key;
        self.next_key += 1;
        let (busy, args) = Run::prepare(key, Arc::clone(&self.link), job, options);
        let run = Arc::clone(&busy.0);
        self.reporter.claimed(&run);
        let first_look = now + first_look(&run);
        let handler = self.settings.handlers.get(&run.claim.kind);
        let handler = handler.filter(|_| self.may_claim());
        let task = handler.filter(|_| self.queues.take_slot(&run.queue)).map(|handler| {
            self.executor.spawn(handler.task(busy, args, self.settings.retry_policy.clone()))
        });
        let slot = task.is_some().then_some(now);
        if slot.is_some() && is_suspect(run.claim.tally) {
            self.suspect = Some((key, is_last_chance(run.claim.tally, run.options.policy)));
        }
        let stage = Stage::Spawned(now);
        self.entries.insert(key, Entry { run, task, stage, timer: None, slot, error: None });
        self.enter(key, stage, Some(first_look));
        if slot.is_none() {
            self.settle(key, false);
        }
    }

    /// Looks at a run that was spawned at `at`, and has not started.
    pub(super) fn look_for_stall(&mut self, key: RunKey, at: Instant, now: Instant) {
        let Some(entry) = self.entries.get(&key) else { return };
        let look_again = (at + STALL).min(now + first_look(&entry.run));
        if now < at + STALL || !self.withdraw(key) {
            self.enter(key, Stage::Spawned(at), Some(look_again));
        } else if self.stalled_on.replace(key).is_none() {
            self.reporter.runtime_blocked();
        }
    }

    /// Hands back a job that has not started. Returns whether it had not.
    pub(super) fn withdraw(&mut self, key: RunKey) -> bool {
        let unstarted =
            |entry: &Entry| matches!(entry.stage, Stage::Spawned(_)) && entry.run.withdraw();
        let withdrawn = self.entries.get(&key).is_some_and(unstarted);
        if withdrawn {
            self.settle(key, false);
        }
        withdrawn
    }
}

/// How long a spawned run can be left alone: if it started at once, no limit of its ends sooner.
fn first_look(run: &Run) -> Duration {
    let policy = run.options.policy;
    policy.timeout().min(policy.progress_timeout()).clamp(Duration::from_millis(1), STALL)
}
