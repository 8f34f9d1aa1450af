//! The handlers of flows, of their children and of their follow-ups.
//!
//! They pass on every error of a wait. So one that a fault causes shows as an attempt that no run earned.

use std::time::Duration;

use anyhow::{Context as _, Result};
use futures_util::TryFutureExt;
use tokio::time::sleep;
use winddown_core::{Context, Error};

use super::guard::Guard;
use super::plan::KEYS;
use super::records::{Behaviour, ChildEnd, Fact, Failure, Outcome, Output, Task, Uses, Value};
use super::script::{Ending, FOR_EVER, Flow, Messages, Part, Place, Point, STAGES, Stage};

pub(super) async fn flow(flow: Flow, task: Task, ctx: &Context, guard: &Guard) -> Result<Outcome> {
    let handler = Handler { task, ctx, guard };
    for (number, stage) in flow.stages.into_iter().enumerate() {
        if stage.stumbles && ctx.attempt() <= flow.stumbles(number + 1) {
            return Ok(failure(ctx));
        }
        handler.stage(number, stage).await?;
    }
    let parts = [Part::Parks, Part::Snoozes, Part::NeverDue].into_iter().cycle();
    let strays = parts.skip(task.number % 3).take(flow.strays.into());
    let strays = handler.children(STAGES, strays.collect(), None);
    if !flow.ends_itself() {
        strays.await?;
    } else if flow.strays > 0 {
        // A short sleep drops the other branch in the middle of its enqueue.
        tokio::select! {
            ended = strays => ended?,
            over = handler.sleep(STAGES, Duration::from_millis(task.millis)) => over?,
        }
    }
    Ok(if flow.ending == Ending::Fails { failure(ctx) } else { Outcome::Completed })
}

pub(super) async fn child(part: Part, time: Duration, ctx: &Context) -> Result<Outcome> {
    match part {
        Part::Parks => ctx.sleep("for ever", FOR_EVER).await?,
        Part::Quits => {
            // If this fails, the next run asks again.
            if let Err(error) = ctx.client().cancel(ctx.id()).await {
                eprintln!("a child could not cancel itself: {error}");
            }
        }
        _ => ctx.until_cancelled(sleep(time)).await?,
    }
    Ok(match part {
        Part::Fails => failure(ctx),
        Part::Quits | Part::Snoozes => Outcome::Snoozed,
        _ => Outcome::Completed,
    })
}

pub(super) async fn follow_up(ctx: &Context, guard: &Guard) -> Result<Outcome> {
    let failure = ctx.failure().await?.context("a follow-up has no failure")?;
    let steps = failure.steps()?.map(|(name, json)| (name.to_owned(), json.to_owned())).collect();
    let (job, state) = (failure.id(), failure.state().to_string());
    guard.note(Fact::Follows(Failure { job, state, steps }));
    Ok(Outcome::Completed)
}

/// The end of a run that means to fail.
pub(super) fn failure(ctx: &Context) -> Outcome {
    ctx.check().map_or(Outcome::GaveWay, |()| Outcome::Failed)
}

struct Handler<'a> {
    task: Task,
    ctx: &'a Context,
    guard: &'a Guard,
}

impl Handler<'_> {
    async fn stage(&self, number: usize, stage: Stage) -> Result<()> {
        let time = Duration::from_millis(self.task.millis);
        let step = stage.step.then(|| self.guard.step(number, time, self.ctx).map_ok(drop));
        let sleep = stage.sleep.map(|time| self.sleep(number, Duration::from_millis(time.into())));
        let messages = stage.messages.map(|messages| self.receive(number, messages));
        let children = stage.children.map(|children| {
            let parts = (0..children.count).map(|index| children.part(index));
            self.children(number, parts.collect(), children.keyed.then_some(KEYS - 1))
        });
        let ends = tokio::join!(if_any(step), if_any(sleep), if_any(messages), if_any(children));
        <[_; 4]>::from(ends).into_iter().collect()
    }

    async fn sleep(&self, stage: usize, time: Duration) -> Result<()> {
        let (point, name) = (Point::Sleep(stage), Point::Sleep(stage).name());
        let sleep = self.ctx.sleep(&name, time).map_ok(|()| Value::Slept);
        self.guard.wait(point, sleep).await.map(drop)
    }

    async fn receive(&self, stage: usize, messages: Messages) -> Result<()> {
        let (name, mut received) = (Point::Message(stage, 0).name(), 0);
        for call in 0..u8::MAX {
            let receive = self.ctx.receive(&name, messages.timeout(call, received));
            let point = Point::Message(stage, call);
            match self.guard.wait(point, receive.map_ok(Value::Message)).await? {
                Value::Message(Some(_)) => received += 1,
                _ if received >= messages.count => break,
                _ => {}
            }
        }
        Ok(())
    }

    async fn children(&self, stage: usize, parts: Vec<Part>, key: Option<u8>) -> Result<()> {
        let (point, name) = (Point::Children(stage), Point::Children(stage).name());
        // The rules for keys know nothing of tenants.
        let key = key.filter(|_| self.task.uses.tenant.is_none());
        let uses = Uses { key, child: true, ..self.task.uses };
        let child = |(index, part)| {
            let millis = match part {
                Part::Snoozes => 300,
                // Some end just as their caller is being parked.
                _ => self.task.millis / 4 * u64::from(index),
            };
            let behaviour = Behaviour::Child(Place { stage, index }, part);
            Task { behaviour, millis, uses, ..self.task }
        };
        let tasks = Vec::from_iter((0..).zip(parts).map(child));
        let wait = async {
            let results = match tasks[..] {
                [only] => vec![self.ctx.child(&name, only).await],
                _ => self.ctx.children(&name, tasks).await?,
            };
            results.into_iter().map(child_end).collect::<Result<_, _>>().map(Value::Children)
        };
        self.guard.wait(point, wait).await.map(drop)
    }
}

async fn if_any(part: Option<impl Future<Output = Result<()>>>) -> Result<()> {
    let Some(part) = part else { return Ok(()) };
    part.await
}

fn child_end(result: Result<Output, Error>) -> Result<ChildEnd, Error> {
    match result {
        Ok(output) => Ok(ChildEnd::Output(output)),
        Err(Error::Child { id, state, .. }) => Ok(ChildEnd::Error(id, state.to_string())),
        Err(error) => Err(error),
    }
}
