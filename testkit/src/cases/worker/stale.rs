//! Work that is getting nowhere, and work that must not start twice.

use anyhow::{Result, anyhow, ensure};
use winddown_core::JobState::{Completed, Failed};
use winddown_core::{CancelReason, Event, JobOptions, RunEnd, Snooze};

use crate::backend::Fixture;
use crate::cases::rig::{Probe, Rig, ends, expect, last_error, ms, soon};

cases![
    a_run_times_out_only_once_it_stops_making_progress,
    a_job_that_is_interrupted_again_and_again_without_advancing_is_pointed_out,
    an_at_most_once_job_fails_rather_than_start_again,
];

async fn a_run_times_out_only_once_it_stops_making_progress(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let options = JobOptions::new().progress_timeout(ms(1500)).max_attempts(1);
    let id = rig.client.enqueue(Probe(0)).options(options).await?.id();
    let _worker = rig.worker().build()?.start().await?;
    let run = rig.started().await?;
    // Each kind of sign alone has to bridge more than the timeout.
    for sign in 0..24 {
        match sign / 8 {
            0 => run.ctx.heartbeat(),
            1 => run.ctx.report_progress(sign, 24),
            _ => run.ctx.save_checkpoint(&sign).await?,
        }
        tokio::time::sleep(ms(200)).await;
        run.ctx.check()?;
    }
    ensure!(soon("the timeout", run.ctx.cancelled()).await?.reason() == CancelReason::NoProgress);
    let job = rig.reaches(id, Failed).await?;
    ensure!(ends(&job) == [RunEnd::TimedOut] && last_error(&job) == "made no progress for 1.5s");
    Ok(())
}

async fn a_job_that_is_interrupted_again_and_again_without_advancing_is_pointed_out(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.enqueue(0).await?;
    let mut warned = Vec::new();
    for round in 0..6 {
        let worker = rig.worker().build()?;
        let (mut events, worker) = (worker.events(), worker.start().await?);
        let run = rig.started().await?;
        // Only the first save of the same value is an advance.
        if round >= 1 && run.ctx.checkpoint::<u8>() <= Some(1) {
            run.ctx.save_checkpoint(&1).await?;
        }
        run.cooperate();
        worker.stop().await;
        while let Some(event) = soon("an event", events.next()).await? {
            warned.extend(matches!(event, Event::NotAdvancing { .. }).then_some(round));
        }
    }
    ensure!(warned == [5]);
    Ok(())
}

async fn an_at_most_once_job_fails_rather_than_start_again(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let jobs = rig
        .client
        .enqueue_many((0..4).map(Probe))
        .options(JobOptions::new().at_most_once())
        .await?;
    let worker = rig.worker().concurrency(1).build()?.start().await?;
    rig.started().await?.complete();
    rig.started().await?.fail(anyhow!("no"));
    rig.started().await?.fail(Snooze::new(ms(0)));
    rig.started().await?.cooperate();
    ensure!(worker.stop().await.is_clean());

    expect(&rig.job(jobs[0].id()).await?, Completed, [1, 0, 0])?;
    expect(&rig.job(jobs[1].id()).await?, Failed, [1, 0, 0])?;
    expect(&rig.job(jobs[2].id()).await?, Failed, [0, 0, 0])?;
    let interrupted = rig.job(jobs[3].id()).await?;
    ensure!(last_error(&interrupted) == "interrupted, and it may start at most once");
    expect(&interrupted, Failed, [0, 1, 0])
}
