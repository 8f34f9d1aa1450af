//! Steps of the store's clock. The store's times mean little across one, so what goes on is read
//! from the workers' logs. The workers also do the enqueueing, since a store with no server has the
//! clock of whichever process calls it, and this process's cannot be stepped.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;
use rustix::process::Signal;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use winddown_core::{Error, JobId};

use super::state::Soak;
use crate::proxy::host_and_port;
use crate::servers::SteppedClock;
use crate::soak::clock::{Time, micros, now};
use crate::soak::evidence::{Evidence, Step};
use crate::soak::inspect;
use crate::soak::mix::{ENDLESS, Lot};
use crate::soak::plan::{CAP, CAPPED, CATCH_UP, PATIENCE, SCHEDULE};
use crate::soak::process::Process;
use crate::soak::records::{Event, Setup, Task};
use crate::soak::schedule::{self, Action, Order};
use crate::soak::sort::Sort;

/// What has not gone on by then has stalled. A stall would last for an hour at least.
const STALLED: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

struct Start {
    at: Time,
    /// The worker's index.
    worker: usize,
    job: JobId,
    task: Task,
}

struct Stepper<'a> {
    soak: &'a Soak<'a>,
    clock: SteppedClock,
    workers: Vec<Process>,
    began: Time,
    steps: usize,
}

impl Soak<'_> {
    pub(super) async fn step_clock(&self, evidence: &mut Evidence, rng: &mut Rng) -> Result<()> {
        let (backend, clock) = (&self.fixture.backend, spawn_blocking(SteppedClock::new).await??);
        let has_server = host_and_port(&backend.url()).is_some();
        if has_server && !backend.restart_with(clock.variables()).await? {
            evidence.not_tried.push(Sort::Clock.name());
            return Ok(());
        }
        let (began, setup) = (now(), Setup { catch_up: CATCH_UP, ..Setup::usual() });
        let variables = if has_server { &[] } else { clock.variables() };
        let workers = try_join_all((0..3).map(|_| self.start_with(setup, variables))).await?;
        let mut stepper = Stepper { soak: self, clock, workers, began, steps: 0 };
        stepper.enqueue(0, Lot::Endless).await?;
        for (name, offset) in schedule::steps(self.plan, rng) {
            let step = stepper.step(name, offset).await?;
            *evidence.faults.entry(name).or_default() += 1;
            evidence.steps.push(step);
            if step.flooded() || !step.went_on() {
                break;
            }
        }
        try_join_all(stepper.workers.iter_mut().map(Process::stop)).await?;
        self.client.unschedule(SCHEDULE).await?;
        if has_server {
            backend.restart_with(&[]).await?;
        }
        Ok(())
    }
}

impl Stepper<'_> {
    /// Steps the clock while a worker is frozen, a rate is used up, and a key has a line.
    async fn step(&mut self, name: &'static str, offset: i64) -> Result<Step> {
        let frozen = self.wait_for(|start| start.task.millis == ENDLESS).await?;
        self.freeze(frozen).await?;
        let (other, first) = ((frozen + 1) % self.workers.len(), self.soak.tasks.get());
        let frozen_at = now();
        self.enqueue(other, Lot::Limited).await?;
        self.wait_for(|start| start.task.number >= first).await?;
        self.clock.set(offset)?;
        self.steps += 1;
        let (stepped_at, deadline) = (now(), Instant::now() + STALLED);
        self.enqueue(other, Lot::Limited).await?;

        let mut thawed = false;
        loop {
            sleep(POLL).await;
            let starts = self.starts()?;
            let jobs = |wanted: &dyn Fn(&Start) -> bool| {
                starts
                    .iter()
                    .filter(|start| wanted(start))
                    .map(|start| start.job)
                    .collect::<BTreeSet<_>>()
                    .len()
            };
            let limited = |keyed| {
                jobs(&|start| start.task.number >= first && start.task.uses.key.is_some() == keyed)
            };
            let next_tick = inspect::next_tick(&self.soak.client, self.soak.clock).await?;
            let step = Step {
                name,
                steps: self.steps,
                elapsed: now() - self.began,
                ticks: jobs(&|start| start.task.uses.periodic),
                ticks_since: jobs(&|start| start.task.uses.periodic && start.at > stepped_at),
                next_tick_in: next_tick - now() - offset * micros(Duration::from_secs(1)),
                paced_left: (2 * Lot::PACED).saturating_sub(limited(false)),
                keyed_left: (2 * Lot::KEYED).saturating_sub(limited(true)),
                rescued: jobs(&|start| start.task.millis == ENDLESS && start.at > frozen_at) > 0,
            };
            if step.went_on() || step.flooded() || Instant::now() > deadline {
                if thawed {
                    return Ok(step);
                }
                // It wakes with the old time in mind, and gets a moment to make a flood.
                self.workers[frozen].perform(Action::Signal(Signal::CONT)).await?;
                sleep(Duration::from_secs(1)).await;
                thawed = true;
            }
        }
    }

    /// Freezes a worker at a moment when it has no lock that would stop all the others.
    async fn freeze(&mut self, worker: usize) -> Result<()> {
        let client = self.soak.client.clone().with_timeout(Duration::from_millis(500));
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.workers[worker].perform(Action::Signal(Signal::STOP)).await?;
            sleep(POLL).await;
            match client.limit_concurrency(CAPPED, Some(CAP)).await {
                Err(Error::Unavailable { .. }) if Instant::now() < deadline => {}
                written => return written.context("the store takes no writes"),
            }
            self.workers[worker].perform(Action::Signal(Signal::CONT)).await?;
            sleep(POLL).await;
        }
    }

    async fn enqueue(&mut self, worker: usize, lot: Lot) -> Result<()> {
        let first = self.soak.tasks.get();
        self.soak.tasks.set(first + lot.specs(first).len());
        self.workers[worker].perform(Action::Tell(Order::Enqueue { lot, first })).await
    }

    /// Waits for such a start, and returns the worker of the latest.
    async fn wait_for(&self, wanted: impl Fn(&Start) -> bool) -> Result<usize> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(start) = self.starts()?.into_iter().filter(&wanted).max_by_key(|s| s.at) {
                return Ok(start.worker);
            }
            ensure!(Instant::now() < deadline, "no job started after {} steps", self.steps);
            sleep(POLL).await;
        }
    }

    fn starts(&self) -> Result<Vec<Start>> {
        let mut starts = Vec::new();
        for (worker, process) in self.workers.iter().enumerate() {
            for (at, event) in self.soak.log(process.number)? {
                if let Event::Start { job, task, .. } = event {
                    starts.push(Start { at, worker, job, task });
                }
            }
        }
        Ok(starts)
    }
}
