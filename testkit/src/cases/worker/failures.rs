//! Errors, panics and timeouts.

use anyhow::{Result, anyhow, ensure};
use winddown_core::JobState::{Completed, Failed};
use winddown_core::{Backoff, CancelReason, JobOptions, Permanent, RunEnd};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, ends, expect, last_error, ms, soon};

cases![
    attempts_are_counted_and_spaced_across_restarts,
    a_permanent_failure_is_not_retried,
    a_panic_is_a_failure,
    a_job_that_hangs_times_out_and_frees_its_slot,
    a_timeout_cancels_the_handler_before_dropping_it,
];

async fn attempts_are_counted_and_spaced_across_restarts(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let options = JobOptions::new().max_attempts(3).backoff(Backoff::exponential(ms(200), AGES));
    let id = rig.client.enqueue(Probe(0)).options(options).await?.id();
    for attempt in 1..=3 {
        let worker = rig.worker().soft_stop_timeout(AGES).build()?.start().await?;
        let run = rig.started().await?;
        ensure!((run.ctx.attempt(), run.ctx.max_attempts()) == (attempt, 3));
        let stopped = worker.stop();
        run.fail(anyhow!("no route").context(format!("try {attempt}")));
        soon("the stop", stopped).await?;
    }
    let job = rig.job(id).await?;
    expect(&job, Failed, [3, 0, 0])?;
    let errors: Vec<_> = job.history().iter().filter_map(|run| run.error()).collect();
    ensure!(errors == ["try 1: no route", "try 2: no route", "try 3: no route"]);
    let at = |run: usize| job.history()[run].started_at();
    ensure!(at(1) >= at(0) + ms(200) && at(2) >= at(1) + ms(400), "{job:?}");
    Ok(())
}

async fn a_permanent_failure_is_not_retried(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    rig.started().await?.fail(anyhow!(Permanent::new("no such user")).context("mailing"));
    let job = rig.reaches(id, Failed).await?;
    ensure!(last_error(&job) == "mailing: failed permanently: no such user", "{job:?}");
    expect(&job, Failed, [1, 0, 0])
}

async fn a_panic_is_a_failure(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    // Unwinding without the panic hook keeps the suite's output clean.
    rig.started().await?.then(async { std::panic::resume_unwind(Box::new("in the future")) });
    let run = rig.started().await?;
    let ctx = run.ctx.clone();
    run.then(async move {
        Ok(ctx.blocking(|_| std::panic::resume_unwind(Box::new("on a thread".to_owned()))).await?)
    });
    rig.started().await?.complete();
    let job = rig.reaches(id, Completed).await?;
    let errors: Vec<_> = job.history().iter().filter_map(|run| run.error()).collect();
    ensure!(errors == ["panicked: in the future", "panicked: on a thread"]);
    expect(&job, Completed, [3, 0, 0])
}

async fn a_job_that_hangs_times_out_and_frees_its_slot(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let hanging = rig.client.enqueue(Probe(0)).timeout(ms(1000)).max_attempts(1).await?.id();
    let quick = rig.enqueue(1).await?;
    let _worker = rig.worker().concurrency(1).build()?.start().await?;
    let first = rig.started().await?;
    let second = rig.started().await?;
    ensure!(first.is_dropped() && second.number == 1);
    second.complete();
    rig.reaches(quick, Completed).await?;
    let job = rig.job(hanging).await?;
    ensure!(ends(&job) == [RunEnd::TimedOut] && last_error(&job) == "timed out after 1s");
    ensure!(job.history()[0].duration() >= Some(ms(1000)));
    expect(&job, Failed, [1, 0, 0])
}

async fn a_timeout_cancels_the_handler_before_dropping_it(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).timeout(ms(200)).await?.id();
    let worker = rig.worker().hard_stop_timeout(AGES).build()?.start().await?;
    let run = rig.started().await?;
    ensure!(soon("the cancel", run.ctx.cancelled()).await?.reason() == CancelReason::Timeout);
    ensure!(!run.is_dropped() && run.ctx.time_left() > Some(AGES / 2));
    // The first reason wins, so a stop does not make the timeout free.
    let stopped = worker.stop_and_cancel();
    run.cooperate();
    soon("the stop", stopped).await?;
    let job = rig.job(id).await?;
    ensure!(ends(&job) == [RunEnd::TimedOut] && job.attempts() == 1, "{job:?}");
    Ok(())
}
