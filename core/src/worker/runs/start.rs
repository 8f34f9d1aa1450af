//! Giving jobs their slots, and taking back those that do not start.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Entry, Runs, Stage};
use crate::run::{Run, RunKey, is_last_chance, is_suspect};
use crate::worker::queues::Unslotted;

/// A job that the application's runtime has not started in this long is handed back, and the worker
/// claims no more until the runtime moves again.
const STALL: Duration = Duration::from_secs(1);

impl Runs {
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
        self.observer.claimed(&run);
        let first_look = now + first_look(&run);
        let handler = self.settings.handlers.get(&run.claim.kind);
        let handler = handler.filter(|_| self.may_claim());
        let task = handler
            .filter(|_| self.queues.take_slot(&run.queue))
            .map(|handler| self.shared.application.spawn(handler.task(busy, args)).abort_handle());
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
            self.observer.runtime_blocked();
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
