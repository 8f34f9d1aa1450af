//! Stopping a process by signal.

use anyhow::{Result, ensure};
use rustix::process::Signal;
use winddown_core::JobState::{Completed, Ready, Running};

use super::program::{Act, Drill, Plan};
use crate::backend::Fixture;
use crate::cases::rig::{AGES, Rig, SHORT_LEASE, expect, ms, size};

cases![
    sigterm_and_sigint_put_jobs_back_and_end_the_process,
    a_stopping_worker_keeps_its_lease_while_its_job_finishes,
    a_second_signal_cancels_at_once,
    a_sigterm_more_than_a_second_after_the_first_cancels,
];

async fn sigterm_and_sigint_put_jobs_back_and_end_the_process(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Drill::new(0)).await?.id();
    for (stops, signal, name) in [(1, Signal::TERM, "SIGTERM"), (2, Signal::INT, "SIGINT")] {
        let mut worker = Plan::new(fixture, Act::Sleep(AGES)).start()?;
        worker.says("start").await?;
        worker.stop(signal).await?;
        let report = worker.says("report").await?;
        ensure!(
            report.contains(name) && report.contains(&format!("1 interrupted: drill {id}")),
            "{report}"
        );
        expect(&rig.job(id).await?, Ready, [0, stops, 0])?;
    }
    Ok(())
}

async fn a_stopping_worker_keeps_its_lease_while_its_job_finishes(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Drill::new(0)).await?.id();
    let plan = Plan::new(fixture, Act::Sleep(SHORT_LEASE + size(ms(2500), ms(5000))));
    let mut owner = Plan { soft_stop_timeout: ms(20_000), lease: SHORT_LEASE, ..plan }.start()?;
    owner.says("start").await?;
    let _other = Plan::new(fixture, Act::Return).start()?;
    owner.stop(Signal::TERM).await?;
    let job = rig.job(id).await?;
    ensure!(job.output() == Some(&owner.id.to_string()), "{job:?}");
    expect(&job, Completed, [1, 0, 0])
}

async fn a_second_signal_cancels_at_once(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Drill::new(0)).await?.id();
    let plan =
        Plan { soft_stop_timeout: AGES, announce: true, ..Plan::new(fixture, Act::Cooperate) };
    let mut worker = plan.start()?;
    worker.says("start").await?;
    worker.signal(Signal::INT)?;
    worker.says("stopping").await?;
    expect(&rig.job(id).await?, Running, [0, 0, 0])?;
    worker.stop(Signal::INT).await?;
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn a_sigterm_more_than_a_second_after_the_first_cancels(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Drill::new(0)).await?.id();
    let plan =
        Plan { soft_stop_timeout: AGES, announce: true, ..Plan::new(fixture, Act::Cooperate) };
    let mut worker = plan.start()?;
    worker.says("start").await?;
    worker.signal(Signal::TERM)?;
    worker.says("stopping").await?;
    // It has heard the first, so a delay can only make the gap longer.
    tokio::time::sleep(ms(1000)).await;
    worker.stop(Signal::TERM).await?;
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}
