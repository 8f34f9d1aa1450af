//! Stopping a process by signal.

use anyhow::{Result, ensure};
use rustix::process::Signal;
use winddown_core::JobState::{Completed, Ready, Running};

use super::program::{Act, Drill, Plan};
use crate::backend::Fixture;
use crate::cases::rig::{AGES, Rig, SHORT_LEASE, expect, ms, size, until};

cases![
    sigterm_and_sigint_put_jobs_back_and_end_the_process,
    a_stopping_worker_keeps_its_lease_while_its_job_finishes,
    a_second_signal_cancels_at_once,
    a_repeated_sigterm_cancels_nothing,
    a_long_spawn_blocking_call_does_not_keep_the_process_alive,
    a_stop_holds_with_every_runtime_thread_blocked,
    a_stop_holds_on_a_blocked_current_thread_runtime,
    a_stop_holds_with_standard_output_full,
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

async fn a_repeated_sigterm_cancels_nothing(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Drill::new(0)).await?.id();
    let plan = Plan::new(fixture, Act::Sleep(ms(2000)));
    let mut worker = Plan { soft_stop_timeout: AGES, announce: true, ..plan }.start()?;
    worker.says("start").await?;
    worker.signal(Signal::TERM)?;
    worker.says("stopping").await?;
    worker.stop(Signal::TERM).await?;
    let (report, job) = (worker.says("report").await?, rig.job(id).await?);
    // A signal that is held up for a second is no repeat, and rightly ends the draining then.
    if job.state() == Ready {
        ensure!(report.contains("(draining ") && !report.contains("(draining 0."), "{report}");
        return expect(&job, Ready, [0, 1, 0]);
    }
    expect(&job, Completed, [1, 0, 0])
}

async fn a_long_spawn_blocking_call_does_not_keep_the_process_alive(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Drill::new(0)).await?.id();
    let mut worker = Plan::new(fixture, Act::SpawnBlocking).start()?;
    worker.says("start").await?;
    worker.stop(Signal::TERM).await?;
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn a_stop_holds_with_every_runtime_thread_blocked(fixture: &Fixture) -> Result<()> {
    stop_blocked(fixture, Plan::new(fixture, Act::Wedge), 2).await
}

async fn a_stop_holds_on_a_blocked_current_thread_runtime(fixture: &Fixture) -> Result<()> {
    stop_blocked(fixture, Plan { current_thread: true, ..Plan::new(fixture, Act::Wedge) }, 1).await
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
    worker.stop(Signal::TERM).await?;
    let report = worker.says("report").await?;
    ensure!(report.contains(&format!("{threads} abandoned")), "{report}");
    ensure!(rig.count(Ready).await? == threads + 1);
    expect(&rig.job(unstarted).await?, Ready, [0, 0, 0])
}

async fn a_stop_holds_with_standard_output_full(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    // Nothing reads this process's output, so every thread that logs is blocked for good.
    let mut worker = Plan { flood: true, ..Plan::new(fixture, Act::Advance) }.start()?;
    let id = rig.client.enqueue(Drill::new(0)).await?.id();
    until("the job to start", async || Ok(rig.job(id).await?.checkpoint().is_some())).await?;
    worker.stop(Signal::TERM).await?;
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}
