//! A signalled process is gone by its deadline.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use winddown_core::JobState::{Completed, Ready};

use crate::backend::Fixture;
use crate::cases::process::handle::Process;
use crate::cases::process::program::{Act, Drill, Plan};
use crate::cases::rig::{AGES, Rig, brief, expect, ms, on_time, until};

cases![
    a_repeated_sigterm_cancels_nothing,
    a_long_spawn_blocking_call_does_not_keep_the_process_alive,
    a_stop_holds_with_every_runtime_thread_blocked,
    a_stop_holds_on_a_blocked_current_thread_runtime,
    a_stop_holds_with_standard_output_full;
    alone: a_stop_holds_with_the_store_down,
];

const SOFT: Duration = ms(200);

fn briefly(fixture: &Fixture, act: Act) -> Plan {
    Plan { brief: true, soft_stop_timeout: SOFT, ..Plan::new(fixture, act) }
}

async fn stop_on_time(worker: &mut Process) -> Result<()> {
    let began = Instant::now();
    worker.stop(Signal::TERM).await?;
    on_time(began, brief(SOFT).total())
}

/// The second signal is a repeat only if the process hears it within a second of the first.
async fn a_repeated_sigterm_cancels_nothing(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Drill::new(0)).await?.id();
    let plan = Plan::new(fixture, Act::Sleep(ms(2000)));
    let mut worker = Plan { soft_stop_timeout: AGES, announce: true, ..plan }.start()?;
    worker.says("start").await?;
    worker.signal(Signal::TERM)?;
    worker.says("stopping").await?;
    worker.stop(Signal::TERM).await?;
    expect(&rig.job(id).await?, Completed, [1, 0, 0])
}

async fn a_long_spawn_blocking_call_does_not_keep_the_process_alive(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Drill::new(0)).await?.id();
    let mut worker = briefly(fixture, Act::SpawnBlocking).start()?;
    worker.says("start").await?;
    stop_on_time(&mut worker).await?;
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn a_stop_holds_with_every_runtime_thread_blocked(fixture: &Fixture) -> Result<()> {
    stop_blocked(fixture, briefly(fixture, Act::Wedge), 2).await
}

async fn a_stop_holds_on_a_blocked_current_thread_runtime(fixture: &Fixture) -> Result<()> {
    stop_blocked(fixture, Plan { current_thread: true, ..briefly(fixture, Act::Wedge) }, 1).await
}

async fn stop_blocked(fixture: &Fixture, plan: Plan, threads: usize) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let mut worker = plan.start()?;
    // One at a time, so that no thread takes a second job with it into its sleep.
    for number in 0..threads {
        rig.client.enqueue(Drill::new(number)).await?;
        worker.says("start").await?;
    }
    let unstarted = rig.client.enqueue(Drill::new(threads)).await?.id();
    stop_on_time(&mut worker).await?;
    let report = worker.says("report").await?;
    ensure!(report.contains(&format!("{threads} abandoned")), "{report}");
    ensure!(rig.count(Ready).await? == threads + 1);
    expect(&rig.job(unstarted).await?, Ready, [0, 0, 0])
}

async fn a_stop_holds_with_standard_output_full(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    // Nothing reads this process's output, so every thread that logs is blocked for good.
    let mut worker = Plan { flood: true, ..briefly(fixture, Act::Advance) }.start()?;
    let id = rig.client.enqueue(Drill::new(0)).await?.id();
    until("the job to start", async || Ok(rig.job(id).await?.checkpoint().is_some())).await?;
    stop_on_time(&mut worker).await?;
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn a_stop_holds_with_the_store_down(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Drill::new(0)).await?.id();
    let mut worker = briefly(fixture, Act::Sleep(AGES)).start()?;
    worker.says("start").await?;
    fixture.backend.take_down().await?;
    let began = Instant::now();
    worker.signal(Signal::TERM)?;
    let status = worker.exit().await?;
    on_time(began, brief(SOFT).total())?;
    let report = worker.says("report").await?;
    ensure!(status.code() == Some(75), "{status}: {report}");
    ensure!(report.contains(&format!("1 not saved: drill {id}")), "{report}");
    Ok(())
}
