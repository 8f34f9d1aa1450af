//! The stop as a pure value: events and the time go in; the phase and the next deadline come out.
//!
//! Invariants, checked over every order of events in the tests:
//!
//! 1. The phase never moves back.
//! 2. The first cause stays the cause.
//! 3. The deadline is set when the stop begins, within the policy's total, and never moves later.
//!    At the deadline the machine is `Stopped`.
//! 4. Only time, or the news that all is closed, ends `Closing`. No request or signal skips it.
//! 5. Work is cancelled before the soft limit only by a cancel, a further signal, a known end, or its own end.
//! 6. A request that is repeated changes nothing, and nor does a SIGTERM within a second of the last.
//! 7. The deadline is not after a known end, unless that came too late to leave the close timeout.

use std::time::{Duration, Instant};

use super::cause::{Signal, StopCause};
use super::phase::Phase;
use super::policy::StopPolicy;

/// Platforms and wrapper scripts send SIGTERM more than once for one stop.
const REPEAT_WINDOW: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Event {
    /// Every service has started.
    Ready,
    Stop(StopCause),
    Cancel(StopCause),
    Signal(Signal),
    /// The stop is to be over by this time.
    StopAt(Instant),
    /// Every service has ended its work.
    Drained,
    /// Every service has closed.
    Closed,
    /// Only time has passed.
    Tick,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StopMachine {
    policy: StopPolicy,
    phase: Phase,
    /// When each phase up to the present one was entered. A skipped phase took no time.
    entered: [Instant; 6],
    was_ready: bool,
    cause: Option<StopCause>,
    signals: u8,
    last_terminate: Option<Instant>,
    end: Option<KnownEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct KnownEnd {
    at: Instant,
    heard_at: Instant,
}

impl StopMachine {
    pub(crate) fn new(policy: StopPolicy, now: Instant) -> Self {
        Self {
            policy,
            phase: Phase::Starting,
            entered: [now; 6],
            was_ready: false,
            cause: None,
            signals: 0,
            last_terminate: None,
            end: None,
        }
    }

    pub(crate) fn handle(&mut self, event: Event, now: Instant) {
        self.pass_time(now);
        match event {
            Event::Ready if self.phase == Phase::Starting => {
                self.was_ready = true;
                self.advance(Phase::Running, now);
            }
            Event::Stop(cause) => self.stop(cause, Phase::Draining, now),
            Event::Cancel(cause) => self.stop(cause, Phase::Cancelling, now),
            Event::Signal(signal) => self.signal(signal, now),
            Event::StopAt(at) => {
                if self.end.is_none_or(|known| at < known.at) {
                    self.end = Some(KnownEnd { at, heard_at: now });
                    self.pass_time(now);
                }
            }
            Event::Drained if self.phase >= Phase::Draining => self.advance(Phase::Closing, now),
            Event::Closed if self.phase >= Phase::Closing => self.advance(Phase::Stopped, now),
            Event::Ready | Event::Drained | Event::Closed | Event::Tick => {}
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn policy(&self) -> StopPolicy {
        self.policy
    }

    /// Whether every service started before the stop began.
    pub(crate) fn was_ready(&self) -> bool {
        self.was_ready
    }

    pub(crate) fn cause(&self) -> Option<&StopCause> {
        self.cause.as_ref()
    }

    /// The time that the stop is to be over by.
    pub(crate) fn known_end(&self) -> Option<Instant> {
        self.end.map(|end| end.at)
    }

    /// When the present phase runs out, if it has a limit.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.next_change().map(|(_, at)| at)
    }

    /// When `phase` was entered, or will be at the latest. `None` until the stop has begun or has a known end.
    pub(crate) fn latest_entry(&self, phase: Phase) -> Option<Instant> {
        if phase <= self.phase {
            return Some(self.entered[phase as usize]);
        }
        let (mut next, mut at) = self.next_change()?;
        while next < phase {
            (next, at) = self.change_from(next, at)?;
        }
        Some(at)
    }

    /// How long a phase that has ended took.
    pub(crate) fn time_in(&self, phase: Phase) -> Duration {
        let index = phase as usize;
        if phase < self.phase {
            self.entered[index + 1] - self.entered[index]
        } else {
            Duration::ZERO
        }
    }

    /// A phase ends at its limit, not when that is noticed, or a late tick would move the deadline.
    fn pass_time(&mut self, now: Instant) {
        while let Some((next, at)) = self.next_change().filter(|&(_, at)| at <= now) {
            // With no cause yet, nothing else has a limit.
            self.stop(StopCause::KnownEnd, next, at);
        }
    }

    fn signal(&mut self, signal: Signal, now: Instant) {
        let terminate = signal == Signal::Terminate;
        let previous = if terminate { self.last_terminate.replace(now) } else { None };
        if previous.is_some_and(|at| now - at < REPEAT_WINDOW) {
            return;
        }
        self.signals = self.signals.saturating_add(1);
        let phase = match self.signals {
            1 => Phase::Draining,
            2 => Phase::Cancelling,
            _ => Phase::Closing,
        };
        self.stop(StopCause::Signal(signal), phase, now);
    }

    fn stop(&mut self, cause: StopCause, phase: Phase, now: Instant) {
        self.cause.get_or_insert(cause);
        self.advance(phase, now);
    }

    fn advance(&mut self, phase: Phase, now: Instant) {
        if phase > self.phase {
            self.entered[self.phase as usize + 1..=phase as usize].fill(now);
            self.phase = phase;
        }
    }

    fn next_change(&self) -> Option<(Phase, Instant)> {
        self.change_from(self.phase, self.entered[self.phase as usize])
    }

    /// The phase that follows `phase` by time alone, and when.
    fn change_from(&self, phase: Phase, entered: Instant) -> Option<(Phase, Instant)> {
        let StopPolicy { soft, hard, close } = self.policy;
        // A known end that is near takes its time from the earliest phases.
        let (next, limit, rest) = match phase {
            Phase::Starting | Phase::Running => (Phase::Draining, None, self.policy.total()),
            Phase::Draining => (Phase::Cancelling, Some(soft), hard + close),
            Phase::Cancelling => (Phase::Closing, Some(hard), close),
            Phase::Closing => {
                return Some((Phase::Stopped, entered + close - self.policy.reserve()));
            }
            Phase::Stopped => return None,
        };
        let in_time = self.end.map(|KnownEnd { at, heard_at }| {
            heard_at + at.saturating_duration_since(heard_at).saturating_sub(rest)
        });
        Some((next, limit.map(|limit| entered + limit).into_iter().chain(in_time).min()?))
    }
}

#[cfg(test)]
mod tests;
