//! Jobs that a worker claims beyond its free slots.

use anyhow::{Result, bail, ensure};
use winddown_core::JobState::{Completed, Ready, Running};
use winddown_core::store::{Exchange, Want, WorkerInfo};
use winddown_core::{
    Context, Event, Fate, Filter, Job, JobId, JobOptions, JobSpec, Timing, Unique, WorkerBuilder,
    WorkerId,
};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, expect, ms, soon, told, until};

cases![
    jobs_claimed_ahead_go_back_when_the_slots_become_slow,
    jobs_claimed_ahead_go_back_at_a_stop_for_free,
    jobs_that_may_start_only_once_are_not_claimed_ahead,
    a_job_that_must_not_wait_in_a_worker_is_marked_in_the_store,
];

const QUICK: usize = 250;
const SLOW: usize = 40;

#[derive(serde::Serialize, serde::Deserialize)]
struct Quick;

impl Job for Quick {
    const KIND: &'static str = "quick";
    type Output = ();
}

/// Enqueues quick jobs with slow ones behind them, and gives a worker for both with one slot.
async fn backlog(rig: &Rig, options: JobOptions) -> Result<WorkerBuilder> {
    rig.client.enqueue_many((0..QUICK).map(|_| Quick)).options(options.clone()).await?;
    rig.client.enqueue_many((0..SLOW).map(Probe)).options(options).await?;
    // A lost lease would hand the jobs back too.
    Ok(rig.worker().lease(AGES).concurrency(1).handle(async |_: Quick, _: Context| anyhow::Ok(())))
}

/// Checks that only one slow job was ever started, and empties the store.
async fn check_and_clear(rig: &Rig, started: JobId) -> Result<()> {
    let jobs = rig.client.list(Filter::new().limit(1000)).await?;
    ensure!(jobs.items().len() == QUICK + SLOW);
    for job in jobs.items().iter().filter(|job| job.id() != started) {
        if job.kind() == Quick::KIND && job.state() == Completed {
            expect(job, Completed, [1, 0, 0])?;
        } else {
            expect(job, Ready, [0, 0, 0])?;
            ensure!(job.history().is_empty(), "{job:?}");
        }
    }
    drop(rig.client.delete_many(Filter::new().limit(1000)).await?);
    Ok(())
}

/// Waits until a slow job has the slot.
async fn turned_slow(rig: &Rig) -> Result<JobId> {
    let run = rig.started().await?;
    let id = run.ctx.id();
    run.cooperate();
    Ok(id)
}

/// A worker that is held up claims nothing ahead, so a case goes on until it has seen one do so.
pub(super) async fn until_seen(round: impl AsyncFn() -> Result<bool>) -> Result<()> {
    for _ in 0..100 {
        if round().await? {
            return Ok(());
        }
    }
    bail!("no worker claimed ahead")
}

async fn jobs_claimed_ahead_go_back_when_the_slots_become_slow(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let round = async || {
        let worker = backlog(&rig, JobOptions::new()).await?.build()?;
        let mut events = worker.events();
        let worker = worker.start().await?;
        let slow = turned_slow(&rig).await?;
        until("the rest to be let go", async || Ok(rig.count(Running).await? == 1)).await?;
        worker.stop().await;
        check_and_clear(&rig, slow).await?;
        let mut handed_back = false;
        while let Some(event) = soon("the last event", events.next()).await? {
            handed_back |= matches!(event, Event::Ended { fate: Fate::Unstarted, .. });
        }
        Ok(handed_back)
    };
    until_seen(round).await
}

async fn jobs_claimed_ahead_go_back_at_a_stop_for_free(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let round = async || {
        let worker = backlog(&rig, JobOptions::new()).await?.build()?.start().await?;
        let slow = turned_slow(&rig).await?;
        let report = worker.stop().await;
        ensure!(report.jobs().iter().all(|job| job.is_saved()), "{report}");
        check_and_clear(&rig, slow).await?;
        Ok(report.jobs().iter().any(|job| job.fate() == Fate::Unstarted))
    };
    until_seen(round).await
}

async fn jobs_that_may_start_only_once_are_not_claimed_ahead(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let worker = backlog(&rig, JobOptions::new().at_most_once()).await?.build()?;
    let mut events = worker.events();
    let worker = worker.start().await?;
    let slow = turned_slow(&rig).await?;
    worker.stop().await;
    // Until then, a job may also go back because the runtime was slow to start it.
    told(&mut events, |event| matches!(event, Event::Started { id, .. } if *id == slow)).await?;
    while let Some(event) = soon("the last event", events.next()).await? {
        ensure!(!matches!(event, Event::Ended { fate: Fate::Unstarted, .. }), "{event:?}");
    }
    check_and_clear(&rig, slow).await
}

async fn a_job_that_must_not_wait_in_a_worker_is_marked_in_the_store(
    fixture: &Fixture,
) -> Result<()> {
    let (rig, store) = (Rig::new(fixture).await?, fixture.store().await?);
    let options = [
        JobOptions::new().queue("plain").max_crashes(2).unique(Unique::by_key("a")),
        JobOptions::new().queue("once").at_most_once(),
        JobOptions::new().queue("fragile").max_crashes(1),
        JobOptions::new().queue("replacing").unique(Unique::by_key("b").replace()),
    ];
    for options in options {
        rig.client.enqueue(Probe(0)).options(options).await?;
    }
    let tick = JobSpec::from(Probe(0)).options(JobOptions::new().queue("tick").at_most_once());
    rig.client.schedule("once", Timing::every(ms(100)), tick).await?;
    let ticker = rig.worker().build()?.start().await?;
    until("a tick", async || Ok(rig.count(Ready).await? > 4)).await?;
    ticker.stop().await;

    let queues = ["plain", "once", "fragile", "replacing", "tick"].map(String::from);
    let wants = queues.iter().map(|queue| Want::builder().queue(queue).limit(0).ahead(9).build());
    let exchange = Exchange::builder().number(1).wants(wants.collect()).build();
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("host:1").lease(AGES);
    let info = info.queues(queues.into()).kinds(vec![Probe::KIND.into()]).build();
    let claimed = store.join(info.into()).await?.exchange(exchange.into()).await?.claimed;
    ensure!(claimed.iter().all(|job| job.queue == "plain"), "{claimed:?}");
    Ok(())
}
