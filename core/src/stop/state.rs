use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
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
        let mut machines = self.0.subscribe();
        // This fails only without a sender, and `self` is one.
        let mut told = pin!(machines.wait_for(|machine| done(machine.phase())));
        // A watch tells its waiters one after another. The supervisor may hear first, and then gives a service
        // one last poll. So each poll looks for itself.
        poll_fn(|cx| match done(self.phase()) {
            true => Poll::Ready(()),
            false => told.as_mut().poll(cx).map(drop),
        })
        .await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::{Context, Wake, Waker};

    use futures_util::FutureExt;
    use futures_util::future::BoxFuture;
    use parking_lot::Mutex;

    use super::*;
    use crate::stop::cause::StopCause;

    /// The first to be woken looks at the others, as a thread that runs at once would.
    #[derive(Default)]
    struct Waits {
        waiting: Mutex<Vec<BoxFuture<'static, ()>>>,
        ended: Mutex<usize>,
    }

    impl Wake for Waits {
        fn wake(self: Arc<Self>) {
            let waiting = std::mem::take(&mut *self.waiting.lock());
            *self.ended.lock() += waiting.into_iter().filter_map(FutureExt::now_or_never).count();
        }
    }

    #[test]
    fn once_one_wait_for_a_phase_has_ended_so_have_all() {
        let (state, waits) = (StopState::new(StopPolicy::default()), Arc::new(Waits::default()));
        let waker = Waker::from(Arc::clone(&waits));
        for state in std::iter::repeat_n(state.clone(), 100) {
            let mut wait = async move { state.reached(Phase::Draining).await }.boxed();
            assert!(wait.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
            waits.waiting.lock().push(wait);
        }
        state.handle(Event::Stop(StopCause::Requested));
        assert_eq!(*waits.ended.lock(), 100);
    }
}
