use std::time::Instant;

use tokio::sync::watch;

use super::machine::{Event, StopMachine};
use super::phase::Phase;
use super::policy::StopPolicy;

/// The stop machine, shared between threads. An event takes effect before `handle` returns, so a
/// stop needs no task to run first.
#[derive(Clone, Debug)]
pub(crate) struct StopState(watch::Sender<StopMachine>);

impl StopState {
    pub(crate) fn new(policy: StopPolicy) -> Self {
        Self(watch::Sender::new(StopMachine::new(policy, Instant::now())))
    }

    pub(crate) fn handle(&self, event: Event) {
        self.0.send_if_modified(|machine| {
            let before = (machine.phase(), machine.known_end());
            machine.handle(event, Instant::now());
            (machine.phase(), machine.known_end()) != before
        });
    }

    pub(crate) fn machine(&self) -> StopMachine {
        self.0.borrow().clone()
    }

    pub(crate) fn phase(&self) -> Phase {
        self.0.borrow().phase()
    }

    pub(crate) fn policy(&self) -> StopPolicy {
        self.0.borrow().policy()
    }

    pub(crate) fn latest_entry(&self, phase: Phase) -> Option<Instant> {
        self.0.borrow().latest_entry(phase)
    }

    /// Resolves in `phase` or any later one.
    pub(crate) async fn reached(&self, phase: Phase) {
        self.until(|now| now >= phase).await;
    }

    /// Resolves in any phase after `phase`.
    pub(crate) async fn passed(&self, phase: Phase) {
        self.until(|now| now > phase).await;
    }

    /// Resolves once the phase or the known end differs from that of `seen`.
    pub(crate) async fn changed(&self, seen: &StopMachine) {
        let differs =
            |now: &StopMachine| (now.phase(), now.known_end()) != (seen.phase(), seen.known_end());
        drop(self.0.subscribe().wait_for(differs).await);
    }

    async fn until(&self, done: impl Fn(Phase) -> bool) {
        // This fails only without a sender, and `self` is one.
        drop(self.0.subscribe().wait_for(|machine| done(machine.phase())).await);
    }
}
