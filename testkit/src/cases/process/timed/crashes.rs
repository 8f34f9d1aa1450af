//! A dead worker's jobs come back within one lease and 2 s, and on the same host within 2 s.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tokio::process::Command;
use winddown_core::JobState::Running;

use crate::backend::Fixture;
use crate::cases::process::program::{Act, Drill, Plan};
use crate::cases::rig::{AGES, Rig, SHORT_LEASE, expect, ms, on_time, size, until};
use crate::proxy::host_and_port;

cases![
    a_killed_workers_job_comes_back_and_its_twins_is_untouched,
    a_crash_on_the_same_host_heals_in_two_seconds,
    workers_with_wrong_clocks_neither_steal_nor_strand_jobs,
];

/// For a worker that leaves no proof of its death, as on another host or a read-only file system.
fn elsewhere(plan: &Plan) -> Plan {
    Plan { lease: SHORT_LEASE, lock_folder: Some("/dev/null/locks".into()), ..plan.clone() }
}

async fn a_crash_on_the_same_host_heals_in_two_seconds(fixture: &Fixture) -> Result<()> {
    let (rig, folder) = (Rig::new(fixture).await?, tempfile::tempdir()?);
    let plan = Plan { lease: AGES, concurrency: 1, ..Plan::new(fixture, Act::Sleep(AGES)) };
    let plan = Plan { lock_folder: Some(folder.path().join("locks")), ..plan };
    let kept = rig.client.enqueue(Drill::new(0)).await?.id();
    let mut frozen = plan.start()?;
    frozen.says("start 0").await?;
    let lost = rig.client.enqueue(Drill::new(1)).await?.id();
    let mut victim = plan.start()?;
    victim.says("start 1").await?;
    let mut standby = plan.start()?;
    until("it to join", async || Ok(rig.client.workers().await?.len() == 3)).await?;
    frozen.signal(Signal::STOP)?;

    victim.kill().await?;
    let killed_at = Instant::now();
    standby.says("start 1").await?;
    on_time(killed_at, ms(2000))?;
    standby.kill().await?;
    let (killed_at, mut restarted) = (Instant::now(), plan.start()?);
    restarted.says("start 1").await?;
    on_time(killed_at, ms(2000))?;
    expect(&rig.job(lost).await?, Running, [0, 0, 2])?;
    expect(&rig.job(kept).await?, Running, [0, 0, 0])
}

async fn a_killed_workers_job_comes_back_and_its_twins_is_untouched(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let plan = Plan { concurrency: 1, ..Plan::new(fixture, Act::Sleep(AGES)) };
    let kept = rig.client.enqueue(Drill::new(0)).await?.id();
    let mut survivor = plan.start()?;
    survivor.says("start 0").await?;
    let lost = rig.client.enqueue(Drill::new(1)).await?.id();
    let mut victim = elsewhere(&plan).start()?;
    victim.says("start 1").await?;

    victim.kill().await?;
    let (killed_at, mut restarted) = (Instant::now(), plan.start()?);
    restarted.says("start 1").await?;
    on_time(killed_at, SHORT_LEASE + ms(2000))?;
    expect(&rig.job(lost).await?, Running, [0, 0, 1])?;
    expect(&rig.job(kept).await?, Running, [0, 0, 0])
}

async fn workers_with_wrong_clocks_neither_steal_nor_strand_jobs(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let library =
        Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
    let library = library.await.context("this case needs faketime: apt-get install faketime")?;
    let library = String::from_utf8(library.stdout)?;
    let plan = Plan { concurrency: 1, ..Plan::new(fixture, Act::Sleep(AGES)) };
    // A store without a server has one host, whose clock is the store's and every worker's.
    let skews = if host_and_port(&plan.url).is_some() { ["-10m", "+10m"] } else { ["+0", "+0"] };
    let start = |plan: &Plan, skew| {
        let variables =
            [("LD_PRELOAD", library.trim()), ("FAKETIME", skew), ("DONT_FAKE_MONOTONIC", "1")];
        plan.start_with(variables)
    };

    let (held, delay) = (rig.client.enqueue(Drill::new(0)).await?.id(), size(ms(3000), ms(5000)));
    let mut behind = start(&plan, skews[0])?;
    behind.says("start 0").await?;
    let short = elsewhere(&plan);
    let (mut ahead, began) = (start(&short, skews[1])?, Instant::now());
    let delayed = rig.client.enqueue(Drill::new(1)).delay(delay).await?.id();
    ahead.says("start 1").await?;
    ensure!(began.elapsed() >= delay - ms(1), "{:?}", began.elapsed());
    expect(&rig.job(held).await?, Running, [0, 0, 0])?;

    let mut spare = start(&plan, skews[0])?;
    ahead.kill().await?;
    let killed_at = Instant::now();
    spare.says("start 1").await?;
    on_time(killed_at, short.lease + ms(2000))?;
    expect(&rig.job(delayed).await?, Running, [0, 0, 1])?;
    // Stopping them lets the library remove its shared memory.
    spare.stop(Signal::TERM).await?;
    behind.stop(Signal::TERM).await
}
