//! Runs a soak: the workers and their faults, the producers, the outages, and then the drain.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::process::Signal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use winddown_core::{Client, Error, JobState};

use super::evidence::{Evidence, Stored};
use super::process::Process;
use super::schedule::{self, Action, Fault};
use super::task::Task;
use super::{Plan, log};
use crate::backend::Fixture;
use crate::link::Link;

const PRODUCERS: u32 = 2;

/// Once healthy workers have finished no job for this long, what is left counts as lost.
const STUCK: Duration = Duration::from_secs(45);

struct Soak<'a> {
    fixture: &'a Fixture,
    plan: Plan,
    folder: &'a Path,
    evidence: RefCell<Evidence>,
    processes: Cell<usize>,
    tasks: Cell<usize>,
    /// Whether every worker has had all its faults.
    calm: watch::Sender<bool>,
}

pub(super) async fn run(fixture: &Fixture, plan: Plan, folder: &Path) -> Result<Evidence> {
    let evidence = RefCell::new(Evidence { slack: log::micros(plan.slack), ..Evidence::default() });
    let (processes, tasks, calm) = Default::default();
    let soak = Soak { fixture, plan, folder, evidence, processes, tasks, calm };
    let mut rng = Rng::with_seed(plan.seed);
    let faults = schedule::for_workers(plan, &mut rng);
    let links = try_join_all((0..PRODUCERS).map(|_| Link::new(fixture))).await?;

    let workers = async {
        let workers = try_join_all(faults.into_iter().map(|faults| soak.work(faults))).await;
        soak.calm.send_replace(true);
        workers
    };
    let producers = try_join_all(links.iter().map(|link| soak.produce(link, rng.fork())));
    let link_faults = try_join_all(links.iter().map(|link| soak.break_link(link, rng.fork())));
    let (workers, ..) = tokio::try_join!(workers, producers, link_faults, soak.take_down(rng))?;
    drop(links);

    let client = Client::from(fixture.store().await?);
    drain(&client).await?;
    try_join_all(workers.into_iter().map(|process| soak.retire(process))).await?;

    let mut evidence = soak.evidence.into_inner();
    for number in 0..soak.processes.get() {
        evidence.add_log(number, log::read(&folder.join(format!("{number}.log")))?)?;
    }
    read_store(&client, &mut evidence).await?;
    Ok(evidence)
}

impl Soak<'_> {
    /// Keeps one worker going through its faults, and returns it in good health.
    async fn work(&self, faults: Vec<Fault>) -> Result<Process> {
        let mut process = self.start().await?;
        for Fault { name, actions } in faults {
            for action in actions {
                process.perform(action).await?;
            }
            self.count(name);
            if process.life.exit.is_some() {
                self.record(std::mem::replace(&mut process, self.start().await?));
            }
        }
        Ok(process)
    }

    async fn start(&self) -> Result<Process> {
        let number = self.processes.replace(self.processes.get() + 1);
        Process::start(number, &self.fixture.backend.url(), self.folder).await
    }

    async fn retire(&self, mut process: Process) -> Result<()> {
        process.perform(Action::Signal(Signal::TERM)).await?;
        process.perform(Action::AwaitExit).await?;
        self.record(process);
        Ok(())
    }

    fn record(&self, process: Process) {
        self.evidence.borrow_mut().lives.insert(process.number, process.life);
    }

    async fn produce(&self, link: &Link, mut rng: Rng) -> Result<()> {
        // Short enough that some enqueues fail, with their jobs stored or not.
        let client = Client::from(link.store.clone()).with_timeout(Duration::from_secs(2));
        let (mut next, mut calm_failures) = (Instant::now(), 0);
        while !*self.calm.borrow() || self.evidence.borrow().acknowledged.len() < self.plan.jobs {
            let size = if rng.bool() { 1 } else { rng.u32(2..50) };
            let first = self.tasks.replace(self.tasks.get() + size as usize);
            let tasks = (first..self.tasks.get()).map(|number| Task::draw(number, &mut rng));
            match client.enqueue_many(tasks).await {
                Ok(jobs) => {
                    self.evidence.borrow_mut().acknowledged.extend(jobs.iter().map(|job| job.id()));
                }
                Err(Error::Unavailable { .. }) if calm_failures < 20 => {
                    calm_failures += u32::from(*self.calm.borrow());
                }
                Err(error) => return Err(error.into()),
            }
            next += Duration::from_secs(1) * size * PRODUCERS / self.plan.jobs_per_second;
            sleep_until(next).await;
        }
        Ok(())
    }

    async fn break_link(&self, link: &Link, mut rng: Rng) -> Result<()> {
        while self.stormy_after(Duration::from_millis(rng.u64(1000..8000))).await {
            for action in schedule::for_producer(&mut rng).actions {
                match action {
                    Action::Wait(time) => sleep(time).await,
                    Action::Link(fault) => fault.apply(link),
                    Action::Signal(_) | Action::AwaitExit => {}
                }
            }
            self.count("producer's link");
        }
        Ok(())
    }

    async fn take_down(&self, mut rng: Rng) -> Result<()> {
        let mut pause = Duration::from_millis(rng.u64(2000..4000));
        while self.stormy_after(pause).await {
            self.fixture.backend.take_down().await?;
            sleep(schedule::spell(&mut rng)).await;
            self.fixture.backend.bring_up().await?;
            self.count("outage");
            pause = Duration::from_millis(rng.u64(10_000..25_000));
        }
        Ok(())
    }

    /// Waits for `time`, or for the workers' faults to end. Returns whether they go on.
    async fn stormy_after(&self, time: Duration) -> bool {
        timeout(time, self.calm.subscribe().wait_for(|calm| *calm)).await.is_err()
    }

    fn count(&self, fault: &'static str) {
        *self.evidence.borrow_mut().faults.entry(fault).or_default() += 1;
    }
}

/// Waits for as long as jobs are being finished, since a busy machine may have left a backlog.
async fn drain(client: &Client) -> Result<()> {
    let (mut fewest, mut progressed) = (u64::MAX, Instant::now());
    while fewest > 0 && progressed.elapsed() < STUCK {
        sleep(Duration::from_millis(250)).await;
        let left = client.counts().await?.unfinished();
        if left < fewest {
            (fewest, progressed) = (left, Instant::now());
        }
    }
    Ok(())
}

/// Reads every job that was acknowledged or has run.
async fn read_store(client: &Client, evidence: &mut Evidence) -> Result<()> {
    let ids: BTreeSet<_> = evidence.acknowledged.iter().chain(evidence.runs.keys()).collect();
    let mut records = stream::iter(ids).map(|&id| client.job(id)).buffer_unordered(8);
    while let Some(record) = records.try_next().await? {
        if let Some(record) = record {
            evidence.stored.insert(record.id(), Stored::new(&record)?);
        }
    }
    let counts = client.counts().await?;
    evidence.final_count = counts.total(JobState::Completed) + counts.total(JobState::Failed);
    Ok(())
}
