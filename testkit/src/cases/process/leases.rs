//! Live workers that are busy, frozen or long at work.

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tokio::process::Command;
use winddown_core::JobState::{Completed, Running};

use super::handle::Process;
use super::program::{Act, Drill, Plan};
use crate::backend::Fixture;
use crate::cases::rig::{Rig, SHORT_LEASE, expect, ms, size, until};

cases![
    a_worker_that_spins_on_every_thread_keeps_its_jobs,
    a_worker_that_spins_on_a_current_thread_runtime_keeps_its_job;
    alone:
    a_frozen_workers_late_result_is_refused,
    the_store_and_the_worker_do_not_grow_under_steady_work,
];

async fn a_worker_that_spins_on_every_thread_keeps_its_jobs(fixture: &Fixture) -> Result<()> {
    spin(fixture, false, 2).await
}

async fn a_worker_that_spins_on_a_current_thread_runtime_keeps_its_job(
    fixture: &Fixture,
) -> Result<()> {
    spin(fixture, true, 1).await
}

async fn spin(fixture: &Fixture, current_thread: bool, threads: usize) -> Result<()> {
    let (rig, mut ids) = (Rig::new(fixture).await?, Vec::new());
    // Long enough for a lease to end, and for the other worker to act on that.
    let act = Act::Spin(SHORT_LEASE + size(ms(2000), ms(5000)));
    let mut busy =
        Plan { current_thread, lease: SHORT_LEASE, ..Plan::new(fixture, act) }.start()?;
    for number in 0..threads {
        ids.push(rig.client.enqueue(Drill::new(number)).await?.id());
        busy.says("start").await?;
    }
    let _watching = Plan::new(fixture, Act::Return).start()?;
    for id in ids {
        let job = rig.reaches(id, Completed).await?;
        ensure!(job.output() == Some(&busy.id.to_string()), "{job:?}");
        expect(&job, Completed, [1, 0, 0])?;
    }
    Ok(())
}

async fn a_frozen_workers_late_result_is_refused(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Drill::new(0)).await?.id();
    // With its one slot full it writes nothing, so it is not frozen in the middle of a write.
    let plan = Plan { concurrency: 1, ..Plan::new(fixture, Act::Wait) };
    let mut frozen = Plan { act: Act::Block, lease: SHORT_LEASE, ..plan.clone() }.start()?;
    frozen.says("start").await?;
    frozen.signal(Signal::STOP)?;
    let mut other = plan.start()?;
    other.says("start").await?;

    frozen.open_gate().await?;
    frozen.signal(Signal::CONT)?;
    // It can take this only after it has offered its result and joined again.
    let next = rig.client.enqueue(Drill { act: Some(Act::Return), ..Drill::new(1) }).await?.id();
    rig.reaches(next, Completed).await?;
    expect(&rig.job(id).await?, Running, [0, 0, 1])?;
    other.open_gate().await?;
    let job = rig.reaches(id, Completed).await?;
    ensure!(job.output() == Some(&other.id.to_string()) && job.history().len() == 2, "{job:?}");
    expect(&job, Completed, [1, 0, 1])?;
    other.stop(Signal::TERM).await?;
    frozen.stop(Signal::TERM).await
}

async fn the_store_and_the_worker_do_not_grow_under_steady_work(fixture: &Fixture) -> Result<()> {
    const ROUNDS: usize = 10;
    const PADDING: usize = 2000;
    let (rig, per_round) = (Rig::new(fixture).await?, size(1000, 10_000));
    let plan = Plan { keep: ms(1000), concurrency: 50, ..Plan::new(fixture, Act::Mixed) };
    let (idle, mut worker, mut memory) =
        (fixture.backend.footprint().await?, plan.start()?, Vec::new());
    for _ in 0..ROUNDS {
        let job = |number| Drill { padding: "x".repeat(PADDING), ..Drill::new(number) };
        rig.client.enqueue_many((0..per_round).map(job)).max_attempts(2).await?;
        until("a round", async || Ok(rig.client.counts().await?.unfinished() == 0)).await?;
        memory.push(resident_bytes(&worker).await?);
    }
    // Keeping anything like each job's arguments would add twice this.
    let allowed = memory[2] + (ROUNDS - 3) * per_round * PADDING / 2;
    ensure!(memory[ROUNDS - 1] < allowed, "{memory:?}");
    let is_empty = async || {
        let counts = rig.client.counts().await?;
        Ok(counts.total(Completed) + counts.total(winddown_core::JobState::Failed) == 0)
    };
    until("all to be pruned", is_empty).await?;
    worker.stop(Signal::TERM).await?;
    ensure!(fixture.backend.footprint().await? == idle);
    Ok(())
}

async fn resident_bytes(process: &Process) -> Result<usize> {
    let ps = Command::new("ps").args(["-o", "rss=", "-p", &process.id.to_string()]).output().await;
    let kib = String::from_utf8(ps.context("this case needs ps: apt-get install procps")?.stdout)?;
    Ok(kib.trim().parse::<usize>()? * 1024)
}
