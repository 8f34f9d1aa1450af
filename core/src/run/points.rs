//! The points at which a test can interrupt a handler: its yields, and its calls on its context.

use std::fmt;
use std::future::pending;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::state::Run;
use crate::error::{BoxError, Error, Result, describe, describe_panic};
use crate::stop::{Event, StopCause};
use crate::text::clean;

/// Not part of the public API: use `winddown_testkit::interrupt_everywhere`.
#[derive(Debug)]
pub struct Points {
    wanted: usize,
    /// Whether the handler is told of the stop, or dropped where it stands.
    pub(crate) notice: bool,
    state: Mutex<State>,
    pub(crate) on_reached: Notify,
}

#[derive(Debug, Default)]
struct State {
    passed: usize,
    /// The latest point that was no yield.
    last_call: String,
    reached: Option<String>,
    /// From reaching it until its run has ended.
    is_stopping: bool,
}

impl Points {
    /// Interrupts the run that comes to this point, counted from 1 over all runs. With 0, none.
    pub fn new(wanted: usize, notice: bool) -> Self {
        Self { wanted, notice, state: Mutex::default(), on_reached: Notify::new() }
    }

    /// Takes how the test ended. Returns whether a run came to the point, or an error that names the point.
    pub fn verdict(&self, ended: std::thread::Result<Result<(), BoxError>>) -> Result<bool> {
        let reached = self.state.lock().reached.take();
        let fault = match ended {
            Ok(Ok(())) => return Ok(reached.is_some()),
            Ok(Err(error)) => describe(&*error),
            Err(panic) => describe_panic(&*panic),
        };
        let (point, how) = (self.wanted, if self.notice { "told of a stop" } else { "dropped" });
        Err(Error::Invalid(match reached {
            Some(place) => format!(
                "the test failed at point {point}, with the handler {how} in {place}: {fault}"
            ),
            None => format!("the test failed with no interruption: {fault}"),
        }))
    }

    /// Whether the run that has just ended was the one.
    pub fn end_run(&self) -> bool {
        let mut state = self.state.lock();
        state.last_call.clear();
        std::mem::take(&mut state.is_stopping)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.state.lock().is_stopping
    }

    /// Whether this is the point.
    fn pass(&self, kind: &str, call: Option<fmt::Arguments<'_>>) -> bool {
        let state = &mut *self.state.lock();
        state.passed += 1;
        if let Some(call) = call {
            state.last_call = clean(call);
        }
        if state.passed != self.wanted {
            return false;
        }
        let place = match (call, &*state.last_call) {
            (Some(_), call) => call.to_owned(),
            (None, "") => "at a yield before any call on its context".to_owned(),
            (None, call) => format!("at a yield, after the point {call}"),
        };
        (state.reached, state.is_stopping) = (Some(format!("a {kind:?} job, {place}")), true);
        self.on_reached.notify_one();
        true
    }
}

impl Run {
    /// Whether a test is about to drop the handler, which must then get no further.
    pub(super) fn is_halted(&self) -> bool {
        self.link.points.as_ref().is_some_and(|points| !points.notice && points.is_stopping())
    }

    /// A point in code that cannot wait, or with `None` a yield.
    pub(super) fn pass_point(&self, call: Option<fmt::Arguments<'_>>) {
        if let Some(points) = &self.link.points
            && points.pass(&self.claim.kind, call)
            && points.notice
        {
            self.link.stop.handle(Event::Cancel(StopCause::Requested));
        }
    }

    /// A point that is known by `place` and then, unless that is empty, by a step's `name`.
    pub(crate) fn point(&self, place: &str, name: &str) -> impl Future<Output = ()> + use<> {
        match name {
            "" => self.pass_point(Some(format_args!("{place}"))),
            _ => self.pass_point(Some(format_args!("{place} {name:?}"))),
        }
        let is_halted = self.is_halted();
        async move {
            if is_halted {
                pending().await
            }
        }
    }
}
