//! The soak's jobs: what each does, and how it must end.

use std::fs::File;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use fastrand::Rng;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::time::sleep;
use winddown_core::{
    Backoff, Context, Hold, Job, JobOptions, JobSpec, JobState, Permanent, Snooze, Unique,
};

use super::clock::{Clock, micros, now};
use super::flow;
use super::guard::Guard;
use super::log::Log;
use super::plan::{LARGE, QUEUES, limit, replaces};
use super::records::{Behaviour, Event, Outcome, Output, RunId, Task, Uses};
use super::script::{FOR_EVER, Part};
use super::sort::{Sort, Sorts};
use super::tenant::{HOLD, Tenant};
use crate::backend::Refusal;

impl Job for Task {
    const KIND: &'static str = "soak";
    type Output = Output;

    fn own_options(&self) -> JobOptions {
        // The kills are no job's fault, and would make its final state a matter of luck.
        let options = self.uses.options().max_crashes(1000);
        self.flow_options(match self.behaviour {
            Behaviour::FailsPermanently => options,
            Behaviour::TimesOut => {
                options.max_attempts(1).timeout(Duration::from_millis(self.millis + 1))
            }
            behaviour => options.max_attempts(behaviour.expected().1),
        })
    }
}

/// A large task. Its handler reads it as a task, and passes over the padding.
#[derive(Serialize, Deserialize)]
struct Padded {
    #[serde(flatten)]
    task: Task,
    padding: String,
}

impl Job for Padded {
    const KIND: &'static str = Task::KIND;
    type Output = Output;
}

impl Behaviour {
    /// Each behaviour, its share of a thousand jobs, and the most milliseconds that it takes.
    const MIX: [(Self, usize, u64); 16] = [
        (Self::Quick, 702, 0),
        (Self::Slow, 30, 1500),
        (Self::Polite, 10, 1500),
        (Self::IgnoresCancellation, 20, 3000),
        (Self::BlocksOwnThread, 4, 4000),
        (Self::BlocksInPlace, 4, 4000),
        (Self::FailsTwice, 50, 100),
        (Self::AlwaysFails, 25, 100),
        (Self::FailsPermanently, 25, 100),
        (Self::TimesOut, 12, 600),
        (Self::Snoozes, 40, 300),
        (Self::Steps, 50, 300),
        (Self::Large, 3, 300),
        (Self::OpensFile, 10, 100),
        (Self::StartsChild, 5, 0),
        (Self::Rejected, 10, 100),
    ];

    /// Whether it has a part in a soak with these sorts of faults.
    fn suits(self, sorts: Sorts) -> bool {
        match self {
            Self::Large => sorts.has(Sort::Narrow),
            Self::OpensFile | Self::StartsChild => sorts.has(Sort::Shortage),
            Self::Rejected => sorts.has(Sort::Rejection),
            _ => true,
        }
    }

    /// The final state, and the attempts used, unless it is cancelled. No fault may change either.
    pub(super) fn expected(self) -> (JobState, u32) {
        match self {
            Self::FailsTwice => (JobState::Completed, 3),
            Self::AlwaysFails => (JobState::Failed, 3),
            Self::FailsPermanently | Self::TimesOut | Self::Rejected => (JobState::Failed, 1),
            Self::Lingers => (JobState::Cancelled, 1),
            Self::Flow(flow) => flow.expected(),
            Self::Child(_, part) => (part.state(), 1),
            _ => (JobState::Completed, 1),
        }
    }

    pub(super) fn blocks(self) -> bool {
        matches!(self, Self::BlocksOwnThread | Self::BlocksInPlace)
    }

    pub(super) fn steps(self) -> usize {
        match self {
            Self::Snoozes | Self::Holds => 1,
            Self::Steps => 4,
            Self::Flow(flow) => flow.steps(),
            _ => 0,
        }
    }
}

impl Uses {
    pub(super) fn options(self) -> JobOptions {
        let mut options = JobOptions::new();
        if let Some(key) = self.unique {
            let unique = Unique::by_key(key.to_string());
            options = options.unique(if replaces(key) { unique.replace() } else { unique });
        }
        if let Some(key) = self.key {
            options = options.key(key.to_string(), limit(key));
        }
        if let Some(tenant) = self.tenant {
            options = options.queue(tenant.queue());
            if let Some(name) = tenant.name().filter(|_| !self.child) {
                options = options.tenant(name);
            }
        }
        if let Some(time) = self.start_by {
            options = options.start_by(Clock::new().system_time(time));
        }
        if self.run_anyway { options.run_anyway() } else { options }
    }
}

impl Task {
    pub(super) fn quick(uses: Uses) -> Self {
        Self { number: 0, behaviour: Behaviour::Quick, millis: 0, not_before: 0, uses }
    }

    pub(super) fn draw(number: usize, sorts: Sorts, rng: &mut Rng) -> (Self, JobOptions) {
        let shares = Behaviour::MIX.iter().flat_map(|row| std::iter::repeat_n(row, row.1));
        let row = { shares }.nth(rng.usize(..1000)).filter(|row| row.0.suits(sorts));
        let &(behaviour, _, most) = row.unwrap_or(&Behaviour::MIX[0]);
        let millis = rng.u64(..=most);
        let delay = Duration::from_millis(if rng.u8(..10) == 0 { rng.u64(..2000) } else { 0 });
        let options = JobOptions::new()
            .queue(QUEUES[rng.usize(..7).saturating_sub(3).div_ceil(2)].0)
            .priority(rng.i16(-2..=2))
            .delay(delay)
            .backoff(Backoff::fixed(Duration::from_millis(rng.u64(..200))));
        let not_before = now() + micros(delay);
        (Self { number, behaviour, millis, not_before, uses: Uses::default() }, options)
    }

    pub(super) fn spec(self, options: JobOptions) -> JobSpec {
        let spec = match self.behaviour {
            Behaviour::Large => JobSpec::from(Padded { task: self, padding: "x".repeat(LARGE) }),
            _ => JobSpec::from(self),
        };
        spec.options(options).options(self.own_options())
    }

    /// Adds what a flow, a child or a follow-up needs. Each has its own queue, so that wake-ups cross queues.
    fn flow_options(self, options: JobOptions) -> JobOptions {
        let followed = |options: JobOptions, place| {
            let uses = Uses { tenant: self.uses.tenant, child: true, ..Uses::default() };
            options.on_failure(Self { behaviour: Behaviour::FollowUp(place), uses, ..self })
        };
        let (queue, options) = match self.behaviour {
            Behaviour::Flow(flow) => {
                ("default", followed(options, None).max_attempts(flow.max_attempts()))
            }
            Behaviour::Child(place, part) => {
                let options =
                    if part == Part::NeverDue { options.delay(FOR_EVER) } else { options };
                (
                    "mail",
                    if place.has_follow_up() { followed(options, Some(place)) } else { options },
                )
            }
            Behaviour::FollowUp(_) => ("reports", options),
            _ => return options,
        };
        // A flow has many runs, and would wait out a backlog before each.
        options.queue(self.uses.tenant.map_or(queue, Tenant::queue)).priority(2)
    }
}

/// The handler. Whatever it gives the store names the run: its output, its error and its steps.
pub(super) async fn handle(task: Task, ctx: Context, log: Arc<Log>, run: RunId) -> Result<Output> {
    log.write(Event::Start { run, job: ctx.id(), task });
    let guard = Arc::new(Guard { log, run, outcome: OnceLock::new() });
    let worked = work(task, &ctx, &guard).await;
    guard.outcome.get_or_init(|| match &worked {
        Ok(outcome) => *outcome,
        Err(error) if is_shortage(error) => Outcome::Short,
        Err(_) => Outcome::GaveWay,
    });
    let blame = || anyhow!("{}", blame(run));
    match worked? {
        Outcome::Completed if task.behaviour == Behaviour::Rejected => {
            Ok(Output::Rejected(Refusal::MARK.to_owned()))
        }
        Outcome::Completed => Ok(Output::Run(run)),
        Outcome::Snoozed => Err(Snooze::new(Duration::from_millis(task.millis)).into()),
        Outcome::Held => Err(Hold::new(HOLD).into()),
        _ if task.behaviour == Behaviour::FailsPermanently => Err(Permanent::new(blame()).into()),
        _ => Err(blame()),
    }
}

fn is_shortage(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref());
    causes.any(|cause| Errno::from_io_error(cause) == Some(Errno::MFILE))
}

/// The text by which an error names its run.
pub(super) fn blame(run: RunId) -> String {
    format!("{run:?} went wrong")
}

async fn work(task: Task, ctx: &Context, guard: &Arc<Guard>) -> Result<Outcome> {
    let time = Duration::from_millis(task.millis);
    match task.behaviour {
        Behaviour::Quick => {}
        Behaviour::Slow | Behaviour::Large => {
            if ctx.until_cancelled(sleep(time)).await.is_err() {
                return Ok(Outcome::GaveWay);
            }
        }
        Behaviour::Polite => tokio::select! {
            interrupted = ctx.stopping() => return Err(interrupted.into()),
            () = sleep(time) => {}
        },
        Behaviour::IgnoresCancellation | Behaviour::Rejected => sleep(time).await,
        Behaviour::OpensFile => {
            let _file = File::open("/dev/null")?;
            sleep(time).await;
        }
        Behaviour::StartsChild => {
            ctx.spawn_child(&mut Command::new("true")).await?.wait().await?;
        }
        Behaviour::BlocksOwnThread => {
            let guard = Arc::clone(guard);
            let block = move |_: &Context| {
                std::thread::sleep(time);
                drop(guard);
            };
            ctx.blocking(block).await?;
        }
        Behaviour::BlocksInPlace => tokio::task::block_in_place(|| std::thread::sleep(time)),
        Behaviour::FailsTwice if ctx.attempt() > 2 => {}
        Behaviour::FailsTwice | Behaviour::AlwaysFails | Behaviour::FailsPermanently => {
            sleep(time).await;
            return Ok(flow::failure(ctx));
        }
        Behaviour::TimesOut => std::future::pending().await,
        Behaviour::Snoozes => {
            if guard.step(0, Duration::ZERO, ctx).await? {
                return Ok(Outcome::Snoozed);
            }
        }
        Behaviour::Holds => {
            if guard.step(0, Duration::ZERO, ctx).await? {
                return Ok(Outcome::Held);
            }
        }
        Behaviour::Lingers => return Ok(Outcome::Snoozed),
        Behaviour::Enqueues => {
            let child =
                Task::quick(Uses { tenant: task.uses.tenant, child: true, ..Uses::default() });
            // A fault of the store must not use an attempt.
            if ctx.client().enqueue(child.spec(JobOptions::new())).await.is_err() {
                return Ok(Outcome::Snoozed);
            }
        }
        Behaviour::Steps => {
            for number in 0..task.behaviour.steps() {
                guard.step(number, time, ctx).await?;
            }
        }
        Behaviour::Flow(script) => return Box::pin(flow::flow(script, task, ctx, guard)).await,
        Behaviour::Child(_, part) => return flow::child(part, time, ctx).await,
        Behaviour::FollowUp(_) => return flow::follow_up(ctx, guard).await,
    }
    Ok(Outcome::Completed)
}
