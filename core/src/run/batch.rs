//! A run's part in a batch, and what that changes about its limits and its end.

use std::sync::Arc;
use std::time::Duration;

use super::end::End;
use super::state::{Busy, Run, State};
use crate::error::{BoxError, CancelReason, Interrupted};
use crate::job::{RunPolicy, history};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Part {
    /// It has its handler to itself, as any ordinary job does.
    #[default]
    Alone,
    /// It waits for its batch to start, which does not count against its timeouts.
    Gathering,
    /// It has left the gathering, and will not reach the handler.
    Left,
    /// As `Left`, because its time to start by had passed.
    Late,
    /// As `Left`, because a handler has held its tenant.
    Held,
    /// It is in the handler with others, so a failure may be theirs.
    InCompany,
    /// It got a result of its own before any cancel, and a later one does not change that result.
    Finished,
}

impl Part {
    /// What the end of a run comes to.
    pub(super) fn amend(self, end: End, policy: RunPolicy) -> End {
        match (self, &end) {
            (Self::Gathering | Self::Left, End::Interrupted(_)) => End::Unstarted,
            (Self::Late, _) => End::TooLate,
            (Self::Held, _) => End::Unstarted,
            (
                Self::InCompany,
                End::Failed { .. } | End::TimedOut { .. } | End::NoProgress | End::Shortage { .. },
            ) => {
                let error = end.describe(policy).and_then(|(_, error)| error);
                End::BatchFailed { error: error.unwrap_or_default() }
            }
            _ => end,
        }
    }
}

impl Run {
    /// Whether the job may be what made an earlier batch fail, or a worker die.
    pub(crate) fn needs_own_batch(&self) -> bool {
        let (tally, history) = (self.claim.tally, self.claim.history.as_deref());
        tally.crash_streak > 0 || tally.interruptions > 0 && history::follows_failed_batch(history)
    }

    pub(crate) fn join_gathering(&self) {
        let mut state = self.state.lock();
        (state.part, state.batched) = (Part::Gathering, true);
    }

    /// Does nothing if its batch has started.
    pub(crate) fn leave_gathering(&self) {
        let mut state = self.state.lock();
        if state.part == Part::Gathering {
            self.restart_as(Part::Left, &mut state);
        }
    }

    /// Goes from the gathering to the handler, unless it may no longer start. The guard keeps the job
    /// from being settled while the handler may still work on it.
    pub(crate) fn start_in_batch(self: &Arc<Self>) -> Result<Busy, BoxError> {
        let mut state = self.state.lock();
        if state.part != Part::Gathering || state.reason.is_some() || self.is_stopping() {
            return Err(Interrupted::new(state.reason.unwrap_or(CancelReason::Stop)).into());
        }
        if self.time_to_start() == Some(Duration::ZERO) {
            self.restart_as(Part::Late, &mut state);
            return Err("the job's time to start by has passed".into());
        }
        if state.tenant_held {
            self.restart_as(Part::Held, &mut state);
            return Err("the job's tenant is held".into());
        }
        self.restart_as(Part::Alone, &mut state);
        state.busy += 1;
        Ok(Busy(Arc::clone(self)))
    }

    /// Whether it has been told to end, and not by a stop.
    pub(crate) fn is_cancelled_alone(&self) -> bool {
        self.reason().is_some() && !self.is_stopping()
    }

    pub(crate) fn note_company(&self) {
        self.state.lock().part = Part::InCompany;
    }

    /// Notes the job's own result, which stands if the run is dropped before its middleware returns.
    pub(crate) fn finish(self: &Arc<Self>, result: &Result<Option<String>, BoxError>) {
        let reason = self.reason();
        let end = match result {
            Ok(output) => End::Completed { output: output.clone() },
            Err(error) => self.judge(&**error, reason, None).0,
        };
        let mut state = self.state.lock();
        // Middleware that has given up on the handler has had the last word.
        if state.returned.is_none() {
            state.returned = Some(end);
            if reason.is_none() {
                state.part = Part::Finished;
            }
        }
    }

    fn restart_as(&self, part: Part, state: &mut State) {
        (state.part, state.active_at) = (part, None);
        state.started_at = Some(self.link.clock.moment());
    }
}
