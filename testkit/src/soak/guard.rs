//! What a handler logs of its run: its steps and waits, and its end.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use winddown_core::Context;

use super::clock::now;
use super::log::Log;
use super::records::{Event, Fact, Outcome, RunId, Value};
use super::script::Point;

/// Logs a run's end once its future and its thread have both let go.
pub(super) struct Guard {
    pub(super) log: Arc<Log>,
    pub(super) run: RunId,
    pub(super) outcome: OnceLock<Outcome>,
}

impl Drop for Guard {
    fn drop(&mut self) {
        let outcome = self.outcome.take().unwrap_or(Outcome::Dropped);
        self.log.write(Event::End { run: self.run, outcome });
    }
}

impl Guard {
    pub(super) fn note(&self, fact: Fact) {
        self.log.write(Event::Note { run: self.run, fact });
    }

    /// Returns whether this run did the step, rather than an earlier one.
    pub(super) async fn step(&self, step: usize, time: Duration, ctx: &Context) -> Result<bool> {
        let (run, point, mut sent) = (self.run, Point::Step(step), None);
        let work = async {
            self.note(Fact::Began(point));
            sleep(time).await;
            sent = Some(now());
            anyhow::Ok(run)
        };
        let by = ctx.step(&point.name(), work).await?;
        self.note(Fact::Gave(point, Value::Step(by)));
        Ok(sent.inspect(|&sent| self.log.write(Event::Saved { run, step, sent })).is_some())
    }

    pub(super) async fn wait(
        &self,
        point: Point,
        wait: impl Future<Output = winddown_core::Result<Value>>,
    ) -> Result<Value> {
        self.note(Fact::Began(point));
        let value = wait.await?;
        self.note(Fact::Gave(point, value.clone()));
        Ok(value)
    }
}
