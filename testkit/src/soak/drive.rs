//! Runs a soak: the workers and their faults, the producers, the outages, and then the drain.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::try_join_all;
use rustix::process::Signal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use winddown_core::{Client, Error, JobId, JobState};

use super::clock::{Clock, micros, now};
use super::evidence::{Cancel, Evidence, Sent};
use super::mix::{self, Drawn};
use super::plan::Plan;
use super::process::Process;
use super::records::Behaviour;
use super::schedule::{self, Action, Fault};
use super::{inspect, log};
use crate::backend::Fixture;
use crate::link::Link;

const PRODUCERS: u32 = 2;

const RECENT: usize = 48;

struct Soak<'a> {
    fixture: &'a Fixture,
    plan: Plan,
    folder: &'a Path,
    evidence: RefCell<Evidence>,
    processes: Cell<usize>,
    tasks: Cell<usize>,
    /// The latest jobs that were stored and take some time: the ones to cancel or to wait for.
    recent: RefCell<VecDeque<JobId>>,
    /// Whether every worker has had all its faults.
    calm: watch::Sender<bool>,
}

pub(super) async fn run(fixture: &Fixture, plan: Plan, folder: &Path) -> Result<Evidence> {
    let mut evidence = Evidence { slack: micros(plan.slack), ..Evidence::default() };
    let clock = Clock::new();
    inspect::prepare(&Client::from(fixture.store().await?), clock, &mut evidence).await?;
    let evidence = RefCell::new(evidence);
    let (processes, tasks, recent, calm) = Default::default();
    let soak = Soak { fixture, plan, folder, evidence, processes, tasks, recent, calm };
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
    let cancels = try_join_all(links.iter().map(|link| soak.cancel(link, rng.fork())));
    let (workers, ..) =
        tokio::try_join!(workers, producers, cancels, link_faults, soak.take_down(rng))?;
    drop(links);

    let client = Client::from(fixture.store().await?);
    let mut evidence = soak.evidence.take();
    inspect::unschedule(&client, clock, &mut evidence).await?;
    soak.evidence.replace(evidence);
    inspect::drain(&client).await?;
    try_join_all(workers.into_iter().map(|process| soak.retire(process))).await?;

    let mut evidence = soak.evidence.into_inner();
    for number in 0..soak.processes.get() {
        evidence.add_log(number, log::read(&folder.join(format!("{number}.log")))?)?;
    }
    inspect::read(&client, clock, &mut evidence).await?;
    inspect::probe(&client, &mut evidence).await?;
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
        let client = impatient(link);
        let (mut next, mut calm_failures) = (Instant::now(), 0);
        while !*self.calm.borrow() || self.evidence.borrow().acknowledged.len() < self.plan.jobs {
            let jobs = mix::draw(self.tasks.get(), self.any_recent(&mut rng), &mut rng);
            let size = u32::try_from(jobs.len())?;
            self.tasks.set(self.tasks.get() + jobs.len());
            match self.enqueue(&client, jobs).await {
                Ok(()) => {}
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

    async fn enqueue(&self, client: &Client, jobs: Vec<Drawn>) -> Result<(), Error> {
        let (at, mut specs, mut tasks) = (now(), Vec::new(), Vec::new());
        for Drawn { task, parents, spec } in jobs {
            let sent = Sent { at, parents, ..Sent::default() };
            self.evidence.borrow_mut().sent.insert(spec.id(), sent);
            specs.push(spec);
            tasks.push(task);
        }
        let replies = client.enqueue_many(specs).await?;
        let (mut evidence, mut recent) = (self.evidence.borrow_mut(), self.recent.borrow_mut());
        for (reply, task) in replies.iter().zip(tasks) {
            evidence.acknowledged.insert(reply.id());
            if reply.is_duplicate() {
                evidence.duplicates += 1;
            } else if let Some(sent) = evidence.sent.get_mut(&reply.id()) {
                (sent.answered, sent.replaced) = (Some(now()), reply.replaced());
                if task.behaviour != Behaviour::Quick {
                    recent.push_front(reply.id());
                }
            }
        }
        recent.truncate(RECENT);
        Ok(())
    }

    fn any_recent(&self, rng: &mut Rng) -> Option<JobId> {
        // One draw however many there are, so that the seed still fixes the jobs.
        let (recent, place) = (self.recent.borrow(), rng.usize(..RECENT));
        recent.get(place % recent.len().max(1)).copied()
    }

    /// Cancels a job in each state, one after another.
    async fn cancel(&self, link: &Link, mut rng: Rng) -> Result<()> {
        let client = impatient(link);
        for &state in JobState::ALL.iter().filter(|state| !state.is_final()).cycle() {
            if !self.stormy_after(Duration::from_millis(rng.u64(..400))).await {
                break;
            }
            match self.cancel_one(&client, state, &mut rng).await {
                Ok(()) | Err(Error::Unavailable { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn cancel_one(
        &self,
        client: &Client,
        seen: JobState,
        rng: &mut Rng,
    ) -> Result<(), Error> {
        for _ in 0..8 {
            let Some(job) = self.any_recent(rng) else { break };
            let found = client.job(job).await?.is_some_and(|job| job.state() == seen);
            if found && !self.evidence.borrow().cancels.contains_key(&job) {
                let cancel = Cancel { seen, sent: now(), accepted: None };
                self.evidence.borrow_mut().cancels.insert(job, cancel);
                let accepted = client.cancel(job).await?.then(now);
                self.evidence.borrow_mut().cancels.insert(job, Cancel { accepted, ..cancel });
                break;
            }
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

/// Its timeout is short enough that some calls fail, with their changes made or not.
fn impatient(link: &Link) -> Client {
    Client::from(link.store.clone()).with_timeout(Duration::from_secs(2))
}
