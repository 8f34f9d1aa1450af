//! Checkpoints and named steps.

use anyhow::{Result, anyhow, ensure};
use winddown_core::Error;
use winddown_core::JobState::{Completed, Ready};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, expect, last_error, soon};

cases![
    a_job_stopped_thirty_times_resumes_each_time_and_never_fails,
    finished_steps_are_not_repeated,
    progress_can_be_discarded_and_is_redone_if_it_no_longer_decodes,
    a_run_that_has_ended_cannot_save,
];

async fn a_job_stopped_thirty_times_resumes_each_time_and_never_fails(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(1).await?.id();
    for done in 0..30 {
        let worker = rig.worker().hard_stop_timeout(AGES).build()?.start().await?;
        let run = rig.started().await?;
        let ctx = run.ctx.clone();
        ensure!(ctx.checkpoint::<u32>().unwrap_or(0) == done && ctx.attempt() == 1);
        run.then(async move {
            let cancelled = ctx.cancelled().await;
            ctx.save_checkpoint(&(done + 1)).await?;
            Err(cancelled.into())
        });
        soon("the stop", worker.stop()).await?;
        expect(&rig.job(id).await?, Ready, [0, done + 1, 0])?;
    }
    let _worker = rig.worker().build()?.start().await?;
    rig.started().await?.complete();
    expect(&rig.reaches(id, Completed).await?, Completed, [1, 30, 0])
}

async fn finished_steps_are_not_repeated(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().build()?.start().await?;
    let run = rig.started().await?;
    let ctx = run.ctx.clone();
    run.then(async move {
        ctx.step("one", async { anyhow::Ok(1) }).await?;
        Ok(ctx.step("two", async { Err(anyhow!("disk full")) }).await?)
    });

    let ctx = rig.started().await?.ctx;
    ensure!(last_error(&rig.job(id).await?) == "step \"two\" failed: disk full");
    ensure!(ctx.step("one", async { anyhow::Ok(-1) }).await? == 1);
    ensure!(ctx.step("two", async { anyhow::Ok(2) }).await? == 2);
    ensure!(matches!(ctx.step("two", async { anyhow::Ok(2) }).await, Err(Error::Invalid(_))));
    worker.stop().await;
    ensure!(matches!(ctx.step("three", async { anyhow::Ok(3) }).await, Err(Error::Interrupted(_))));

    let _worker = rig.worker().build()?.start().await?;
    let ctx = rig.started().await?.ctx;
    for (name, expected) in [("one", 1), ("two", 2), ("three", -1)] {
        ensure!(ctx.step(name, async { anyhow::Ok(-1) }).await? == expected);
    }
    Ok(())
}

async fn progress_can_be_discarded_and_is_redone_if_it_no_longer_decodes(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    let run = rig.started().await?;
    run.ctx.save_checkpoint("text").await?;
    run.ctx.step("step", async { anyhow::Ok(true) }).await?;
    run.fail(anyhow!("again"));

    let ctx = rig.started().await?.ctx;
    ensure!(ctx.checkpoint::<u32>().is_none() && ctx.checkpoint() == Some("text".to_owned()));
    ensure!(ctx.step("step", async { anyhow::Ok(5) }).await? == 5);
    let job = rig.job(id).await?;
    ensure!(job.checkpoint() == Some(r#""text""#) && job.steps().eq([("step", "5")]));
    ctx.discard_checkpoint().await?;
    ensure!(ctx.checkpoint::<String>().is_none() && rig.job(id).await?.checkpoint().is_none());
    ensure!(rig.job(id).await?.steps().next().is_none());
    ensure!(ctx.step("step", async { anyhow::Ok(6) }).await? == 6);
    Ok(())
}

async fn a_run_that_has_ended_cannot_save(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    let first = rig.started().await?;
    let old = first.ctx.clone();
    first.fail(anyhow!("again"));
    rig.started().await?.ctx.save_checkpoint("new").await?;
    ensure!(matches!(old.save_checkpoint("old").await, Err(Error::Stale)));
    ensure!(rig.job(id).await?.checkpoint() == Some(r#""new""#));
    Ok(())
}
