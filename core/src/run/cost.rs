//! What a stop would cost a run, and giving way between steps so that it costs nothing.

use std::time::{Duration, Instant};

use super::batch::Part;
use super::context::Context;
use super::state::Run;
use super::usual::{Usual, fits};
use super::waits::Ask;
use crate::error::{CancelReason, Error, Interrupted};
use crate::stop::Phase;

impl Run {
    pub(crate) fn usual(&self) -> Option<&Usual> {
        self.link.usual.get(&self.claim.kind)
    }

    /// For how long it has worked since it began, or last saved its work.
    pub(crate) fn stop_cost(&self, now: Instant) -> Duration {
        let state = self.state.lock();
        let began = state.started_at.filter(|_| state.part != Part::Gathering).map(|at| at.system);
        began.max(state.saved_at).map_or(Duration::ZERO, |at| now.saturating_duration_since(at))
    }

    /// When its steps in flight would usually end, or else it would. `None` if that is not known, or has passed.
    pub(crate) fn usual_end(&self, now: Instant) -> Option<Instant> {
        let whole = self.started_at().zip(self.usual()?.run()).map(|(at, time)| at + time);
        let step = self.state.lock().steps_end_at;
        step.into_iter().chain(whole).find(|&end| end > now)
    }
}

impl Context {
    /// Whether a step that is about to begin should. If not, the run must [give way](Self::give_way).
    pub(super) fn has_time_for(&self, step: &str, now: Instant) -> bool {
        let run = &self.0;
        let Some((kind, usual)) = run.usual().and_then(|kind| Some((kind, kind.step(step)?)))
        else {
            return true;
        };
        let left = run.link.stop.latest_entry(Phase::Cancelling).map(|at| at - now);
        if left.is_none_or(|left| fits(usual, left)) || self.must_try(usual, now) {
            let mut state = run.state.lock();
            state.steps_end_at = state.steps_end_at.max(Some(now + usual));
            return true;
        }
        // Before a known end, this keeps the worker from claiming the job again.
        kind.note_run(usual);
        false
    }

    /// Whether to go back here would be no better than to be cut short in a step that takes this long.
    fn must_try(&self, usual: Duration, now: Instant) -> bool {
        let (unsaved, state) = (self.0.stop_cost(now), self.0.state.lock());
        #[cfg(unix)]
        if !state.children.0.is_empty() {
            return true;
        }
        unsaved > usual
            || state.batched
            || self.0.options.policy.at_most_once()
            || self.is_in_step()
    }

    /// Has the run ended once no step is in flight. The step gets no error for that, which the handler could take
    /// for its failure. So this returns only if the run is cancelled first.
    pub(super) async fn give_way(&self, step: &str) -> Error {
        /// A handler that drops the step, as at a timeout of its own, must not pay an attempt or go on to another.
        struct Cancelling<'a>(&'a Run);
        impl Drop for Cancelling<'_> {
            fn drop(&mut self) {
                let mut state = self.0.state.lock();
                state.reason = self.0.reason_in(&state).or(Some(CancelReason::Stop));
                drop(state);
                self.0.on_cancel.notify_waiters();
            }
        }
        let _cancelling = Cancelling(&self.0);
        _ = self.until_cancelled(self.wait(step, Ask::GiveWay)).await;
        Interrupted::new(self.0.reason().unwrap_or(CancelReason::Stop)).into()
    }
}
