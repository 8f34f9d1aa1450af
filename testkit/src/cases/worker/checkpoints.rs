//! Checkpoints and named steps.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use winddown_core::JobState::{Completed, Failed, Ready};
use winddown_core::{Error, JobId, Snooze};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, Started, expect, last_error, ms, soon, until};

cases![
    a_job_stopped_thirty_times_resumes_each_time_and_never_fails,
    finished_steps_are_not_repeated,
    a_step_is_stored_without_those_before_it,
    progress_can_be_discarded,
    the_last_report_of_progress_is_saved_before_the_job_ends,
    progress_that_no_longer_decodes_fails_the_attempt_and_is_kept,
    a_step_whose_result_cannot_be_saved_fails_the_job,
    a_checkpoint_that_cannot_be_saved_fails_the_job_unless_a_later_one_is,
    a_checkpoint_that_is_null_is_read_by_a_type_that_can_hold_it,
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

/// Leaves a job with a checkpoint and a step, and gives its next run.
async fn resumed(rig: &Rig) -> Result<(JobId, Started)> {
    let id = rig.enqueue(0).await?;
    let run = rig.started().await?;
    run.ctx.save_checkpoint("text").await?;
    run.ctx.step("step", async { anyhow::Ok(true) }).await?;
    run.fail(anyhow!("again"));
    Ok((id, rig.started().await?))
}

async fn the_last_report_of_progress_is_saved_before_the_job_ends(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    let id = rig.enqueue(0).await?;
    let run = rig.started().await?;
    run.ctx.save_checkpoint("kept").await?;
    run.ctx.report_progress(99, 100);
    until("the first report", async || Ok(rig.job(id).await?.progress().is_some())).await?;
    run.ctx.report_progress(100, 100);
    run.complete();
    let job = rig.reaches(id, Completed).await?;
    ensure!(job.progress().map(|at| at.done()) == Some(100), "{job:?}");
    ensure!(job.checkpoint() == Some(r#""kept""#), "{job:?}");
    Ok(())
}

async fn progress_can_be_discarded(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    let (id, Started { ctx, .. }) = resumed(&rig).await?;
    ensure!(ctx.checkpoint() == Some("text".to_owned()));
    ctx.discard_checkpoint().await?;
    ensure!(ctx.checkpoint::<String>().is_none() && rig.job(id).await?.checkpoint().is_none());
    ensure!(rig.job(id).await?.steps().next().is_none());
    ensure!(ctx.step("step", async { anyhow::Ok(6) }).await? == 6);
    Ok(())
}

async fn progress_that_no_longer_decodes_fails_the_attempt_and_is_kept(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    let (id, run) = resumed(&rig).await?;
    let ctx = run.ctx.clone();
    run.then(async move { Ok(ctx.step("step", async { anyhow::Ok("redone".to_owned()) }).await?) });
    until("the attempt", async || Ok(rig.job(id).await?.attempts() == 2)).await?;
    let job = rig.job(id).await?;
    ensure!(last_error(&job).contains("step \"step\" no longer decodes"), "{job:?}");

    let run = rig.started().await?;
    let ctx = run.ctx.clone();
    run.then(async move { Ok(format!("redone from {}", ctx.checkpoint().unwrap_or(0))) });
    until("the attempt", async || Ok(rig.job(id).await?.attempts() == 3)).await?;
    let job = rig.job(id).await?;
    ensure!(last_error(&job).starts_with("the checkpoint no longer decodes"), "{job:?}");
    ensure!(job.checkpoint() == Some(r#""text""#) && job.steps().eq([("step", "true")]));

    let ctx = rig.started().await?.ctx;
    ensure!(matches!(ctx.try_checkpoint::<u32>(), Err(Error::Invalid(_))));
    ensure!(ctx.step("step", async { anyhow::Ok(false) }).await?);
    Ok(())
}

/// Waits for the first attempt to end, and checks that it failed the job with this cause.
async fn fails_at_once(rig: &Rig, id: JobId, cause: &str) -> Result<()> {
    until("the run to end", async || Ok(!rig.job(id).await?.history().is_empty())).await?;
    let job = rig.job(id).await?;
    ensure!(last_error(&job).contains(cause), "{job:?}");
    expect(&job, Failed, [1, 0, 0])
}

async fn a_step_whose_result_cannot_be_saved_fails_the_job(fixture: &Fixture) -> Result<()> {
    async fn try_step<T>(rig: &Rig, result: T, then: anyhow::Error, cause: &str) -> Result<()>
    where
        T: Serialize + DeserializeOwned,
    {
        let (id, run) = (rig.enqueue(0).await?, rig.started().await?);
        ensure!(run.ctx.step("charge", async { anyhow::Ok(result) }).await.is_err(), "{cause}");
        run.fail(then);
        fails_at_once(rig, id, cause).await
    }
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    try_step(&rig, "x".repeat(1 << 20), anyhow!("other words"), "over the limit").await?;
    try_step(&rig, BTreeMap::from([((1, 2), 3)]), anyhow!("no"), "key must be a string").await?;
    try_step(&rig, f64::NAN, Snooze::new(ms(0)).into(), "NaN").await
}

async fn a_checkpoint_that_cannot_be_saved_fails_the_job_unless_a_later_one_is(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    let id = rig.enqueue(0).await?;
    let run = rig.started().await?;
    ensure!(run.ctx.save_checkpoint(&"x".repeat(1 << 20)).await.is_err());
    run.ctx.save_checkpoint("smaller").await?;
    run.fail(anyhow!("again"));
    let run = rig.started().await?;
    let refused = run.ctx.save_checkpoint(&[f32::INFINITY]).await.err();
    run.fail(refused.context("infinity was saved")?);
    until("the run to end", async || Ok(rig.job(id).await?.attempts() == 2)).await?;
    let job = rig.job(id).await?;
    ensure!(last_error(&job).contains("inf") && job.checkpoint() == Some(r#""smaller""#));
    expect(&job, Failed, [2, 0, 0])
}

async fn a_checkpoint_that_is_null_is_read_by_a_type_that_can_hold_it(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    rig.enqueue(0).await?;
    let run = rig.started().await?;
    run.ctx.save_checkpoint(&None::<u32>).await?;
    run.fail(anyhow!("again"));
    let ctx = rig.started().await?.ctx;
    ensure!(ctx.checkpoint::<Option<u32>>() == Some(None) && ctx.checkpoint::<u32>().is_none());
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

async fn a_step_is_stored_without_those_before_it(fixture: &Fixture) -> Result<()> {
    let (rig, store) = (Rig::new(fixture).await?, fixture.store().await?);
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    let run = rig.started().await?;
    for number in 0..20 {
        run.ctx.step(&number.to_string(), async { anyhow::Ok(number) }).await?;
    }
    let journal = store.job(id).await?.context("the job is gone")?.journal;
    ensure!(journal.len() == 20 && journal[19] == r#"{"steps":{"19":19}}"#, "{journal:?}");

    // These make the journal be written afresh, more than once.
    for number in 0..100 {
        run.ctx.save_checkpoint(&number).await?;
    }
    ensure!(store.job(id).await?.context("the job is gone")?.journal.len() < 50);
    run.fail(anyhow!("once"));
    let again = rig.started().await?.ctx;
    for number in 0..20 {
        let saved: i32 = again.step(&number.to_string(), async { Err(anyhow!("again")) }).await?;
        ensure!(saved == number);
    }
    ensure!(again.checkpoint() == Some(99));
    Ok(())
}
