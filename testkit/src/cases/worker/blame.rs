//! A job does not pay for a neighbour that kills its worker, or for a shortage in that worker.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use winddown_core::JobState::{Completed, Failed, Ready, Running};
use winddown_core::store::{
    Claim, Exchange, Next, Settlement, Tally, Want, WorkerInfo, WorkerStore,
};
use winddown_core::{Error, Job, JobId, JobOptions, Permanent, Reason, RunEnd, WorkerId};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, ends, expect, last_error, ms, until};

cases![
    a_last_chance_waits_until_it_can_run_alone,
    a_last_chance_does_not_wait_for_ever,
    a_crash_in_company_does_not_use_a_last_chance,
    a_shortage_uses_no_attempt_and_slows_claiming,
    a_job_that_always_runs_short_pays_in_the_end,
];

/// A worker's record with no process behind it, which claims `jobs` jobs.
async fn stand_in(
    fixture: &Fixture,
    lease: Duration,
    jobs: usize,
) -> Result<(Box<dyn WorkerStore>, Vec<Claim>)> {
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("gone:1").lease(lease);
    let info = info.queues(vec!["default".into()]).kinds(vec![Probe::KIND.into()]).build();
    let worker = fixture.store().await?.join(Arc::new(info)).await?;
    let wants = vec![Want::builder().queue("default").limit(jobs).build()];
    let ask = Exchange::builder().number(1).wants(wants).take_suspect(true).build();
    let claimed = worker.exchange(Arc::new(ask)).await?.claimed;
    ensure!(claimed.len() == jobs);
    Ok((worker, claimed.into_iter().map(|job| job.claim).collect()))
}

/// Enqueues a job with a past. No other job may be ready, and no worker may be free to claim it.
pub(super) async fn with_past(
    fixture: &Fixture,
    rig: &Rig,
    options: JobOptions,
    crashes: i32,
    history: Option<String>,
) -> Result<JobId> {
    rig.client.enqueue(Probe(0)).options(options).await?;
    let (worker, claims) = stand_in(fixture, AGES, 1).await?;
    let Claim { job, token, .. } = claims[0];
    let tally = Tally { crashes, crash_streak: crashes, ..Tally::default() };
    let end = Settlement { job, token, next: Next::Requeue, tally, suspect: crashes > 0, history };
    worker.settle([end].into()).await?;
    worker.leave(1).await?;
    Ok(job)
}

/// Enqueues a job that one more crash would fail, and that is not due until it is rescheduled.
async fn last_chance(fixture: &Fixture, rig: &Rig, limit: u16) -> Result<JobId> {
    let options = JobOptions::new().max_crashes(limit.into());
    let id = with_past(fixture, rig, options, i32::from(limit) - 1, None).await?;
    rig.client.reschedule(id, rig.client.now().await? + AGES).await?;
    Ok(id)
}

async fn trouble(rig: &Rig, id: JobId, words: &str) -> Result<()> {
    let told = |reason: &Reason| matches!(reason, Reason::WorkerTrouble { trouble, .. } if trouble.contains(words));
    until(words, async || Ok(rig.client.why(id).await?.iter().any(told))).await
}

async fn a_last_chance_waits_until_it_can_run_alone(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    for limit in [5, 2] {
        let suspect = last_chance(fixture, &rig, limit).await?;
        rig.enqueue(1).await?;
        let worker = rig.worker().build()?.start().await?;
        let neighbour = rig.started().await?;
        rig.client.reschedule(suspect, rig.client.now().await?).await?;
        rig.reaches(suspect, Running).await?;
        let next = rig.enqueue(2).await?;
        trouble(&rig, next, &format!("until job {suspect} has run alone")).await?;
        ensure!(!rig.more_started().await);
        neighbour.complete();
        let run = rig.started().await?;
        ensure!(run.ctx.id() == suspect && rig.count(Running).await? == 1);
        run.complete();
        rig.started().await?.complete();
        rig.reaches(next, Completed).await?;
        until("the trouble to pass", async || {
            Ok(rig.client.workers().await?[0].trouble().is_none())
        })
        .await?;
        worker.stop().await;
    }
    Ok(())
}

async fn a_last_chance_does_not_wait_for_ever(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let suspect = last_chance(fixture, &rig, 5).await?;
    rig.enqueue(1).await?;
    let _worker =
        rig.worker().lease(ms(1000)).keep_running_without_lease().build()?.start().await?;
    let neighbour = rig.started().await?;
    rig.client.reschedule(suspect, rig.client.now().await?).await?;
    ensure!(rig.started().await?.ctx.id() == suspect && !neighbour.is_dropped());
    Ok(())
}

async fn a_crash_in_company_does_not_use_a_last_chance(fixture: &Fixture) -> Result<()> {
    let (rig, lease) = (Rig::new(fixture).await?, ms(200));
    let rescuer = winddown_core::Worker::builder(rig.client.clone()).lease(ms(1000));
    let rescuer = rescuer
        .keep_running_without_lease()
        .handle_raw("other", async |_, _| anyhow::Ok("1".to_owned()));
    let options = || JobOptions::new().max_crashes(5);
    let mut suspects = Vec::new();
    // Alone; in company, for long enough to have started; and in company.
    for (company, lives) in [(0, 0), (1, 3), (1, 0)] {
        suspects.push(with_past(fixture, &rig, options(), 4, None).await?);
        rig.client.enqueue_many((0..company).map(Probe)).await?;
        let (worker, _) = stand_in(fixture, lease, 1 + company).await?;
        if lives > 0 {
            tokio::time::sleep(lease * (lives + 1)).await;
            worker.heartbeat(0).await?;
        }
    }
    let _rescuer = rescuer.build()?.start().await?;
    expect(&rig.reaches(suspects[0], Failed).await?, Failed, [0, 0, 5])?;
    expect(&rig.reaches(suspects[1], Failed).await?, Failed, [0, 0, 5])?;
    expect(&rig.reaches(suspects[2], Ready).await?, Ready, [0, 0, 4])
}

/// EMFILE, on the systems where the suite runs.
fn no_descriptor() -> io::Error {
    io::Error::from_raw_os_error(if cfg!(windows) { 4 } else { 24 })
}

async fn a_shortage_uses_no_attempt_and_slows_claiming(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(1).await?.id();
    let _worker = rig.worker().concurrency(1).build()?.start().await?;
    let run = rig.started().await?;
    let began = std::time::Instant::now();
    run.fail(no_descriptor());
    let run = rig.started().await?;
    ensure!(began.elapsed() >= ms(3000));
    run.fail(
        anyhow::Error::new(Error::os("fork", io::ErrorKind::WouldBlock.into())).context("packing"),
    );
    let run = rig.started().await?;
    let job = rig.job(id).await?;
    ensure!(
        ends(&job) == [RunEnd::Interrupted; 2] && last_error(&job).contains("ran short: packing")
    );
    run.fail(Permanent::new(no_descriptor()));
    expect(&rig.reaches(id, Failed).await?, Failed, [1, 2, 0])
}

async fn a_job_that_always_runs_short_pays_in_the_end(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let short = r#"{"end":"interrupted","at":1,"worker":"w","error":"the worker ran short: x"}"#;
    let history = format!("[{}]", [short; 11].join(","));
    let id = with_past(fixture, &rig, JobOptions::new().max_attempts(1), 0, Some(history)).await?;
    let _worker = rig.worker().build()?.start().await?;
    rig.started().await?.fail(no_descriptor());
    let job = rig.reaches(id, winddown_core::JobState::Scheduled).await?;
    let wait = job.due_at().duration_since(job.history().last().context("no run")?.started_at())?;
    ensure!(wait >= ms(512_000), "{wait:?}");
    rig.client.reschedule(id, rig.client.now().await?).await?;
    rig.started().await?.fail(no_descriptor());
    expect(&rig.reaches(id, Failed).await?, Failed, [1, 1, 0])
}
