//! Workers that stop when their queues are done.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use winddown_core::JobState::{Cancelled, Completed};
use winddown_core::{
    BoxError, Lifecycle, ServiceContext, StopCause, StopReport, Supervisor, Unique,
};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, expect, patient, policy, soon, until};

cases![
    a_worker_can_stop_when_its_own_queues_are_done,
    a_worker_with_a_job_that_is_failed_or_left_does_not_succeed,
    a_failure_counts_even_if_it_is_pruned_before_the_end,
    a_replaced_run_that_fails_is_not_taken_for_the_failure,
    a_stop_during_the_last_job_does_not_fail_the_worker,
];

async fn a_worker_can_stop_when_its_own_queues_are_done(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue(Probe(9)).queue("other").await?;
    rig.enqueue(0).await?;
    let worker = rig.worker().stop_when_done().build()?.start().await?;
    let first = rig.started().await?;
    // Long enough for the worker to count while nothing is ready or running.
    let last = rig.client.enqueue(Probe(1)).delay(Duration::from_millis(500)).await?.id();
    first.complete();
    rig.started().await?.complete();
    let report = soon("the stop", worker.stopped()).await?;
    ensure!(*report.cause() == StopCause::Done && report.is_clean(), "{report}");
    expect(&rig.job(last).await?, Completed, [1, 0, 0])
}

async fn a_worker_with_a_job_that_is_failed_or_left_does_not_succeed(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(1).await?.id();
    let build = || rig.worker().stop_when_done().build();
    let fails = |report: StopReport, cause: &str| {
        ensure!(report.exit_code() == 1 && report.to_string().contains(cause), "{report}");
        Ok(())
    };
    let never_started = Supervisor::new()
        .stop_policy(policy(Duration::ZERO))
        .service("slow", NeverStarts)
        .service("worker", build()?);
    fails(never_started.run_until(async {}).await?, "before its queues were done")?;

    let worker = build()?.start().await?;
    rig.started().await?.cooperate();
    fails(worker.stop().await, "before its queues were done")?;

    let worker = build()?.start().await?;
    rig.started().await?.fail(anyhow!("no"));
    fails(soon("the stop", worker.stopped()).await?, &format!("job {id} of queue"))
}

struct NeverStarts;

#[async_trait::async_trait]
impl Lifecycle for NeverStarts {
    async fn start(&mut self, _: &ServiceContext) -> Result<(), BoxError> {
        std::future::pending().await
    }
}

async fn a_failure_counts_even_if_it_is_pruned_before_the_end(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let jobs = rig.client.enqueue_many([Probe(0), Probe(1)]).max_attempts(1).await?;
    let worker = rig.worker().stop_when_done().concurrency(1).keep_failed(Duration::ZERO);
    let worker = worker.build()?.start().await?;
    rig.started().await?.fail(anyhow!("no"));
    until("the prune", async || Ok(rig.client.job(jobs[0].id()).await?.is_none())).await?;
    rig.started().await?.complete();
    let report = soon("the stop", worker.stopped()).await?;
    ensure!(report.exit_code() == 1 && report.to_string().contains("pruned"), "{report}");
    Ok(())
}

async fn a_stop_during_the_last_job_does_not_fail_the_worker(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.enqueue(0).await?;
    let worker = rig.worker().stop_when_done().stop_policy(patient(AGES)).build()?.start().await?;
    let (run, stopped) = (rig.started().await?, worker.stop());
    run.complete();
    let report = soon("the stop", stopped).await?;
    ensure!(*report.cause() == StopCause::Requested && report.is_clean(), "{report}");
    Ok(())
}

async fn a_replaced_run_that_fails_is_not_taken_for_the_failure(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let real = rig.client.enqueue(Probe(0)).max_attempts(1).await?.id();
    let worker = rig.worker().stop_when_done().keep_failed(Duration::ZERO);
    let worker = worker.build()?.start().await?;
    let failing = rig.started().await?;
    let enqueue = || rig.client.enqueue(Probe(1)).unique(Unique::by_key("k").replace());
    let (old, first) = (enqueue().max_attempts(1).await?.id(), rig.started().await?);
    failing.fail(anyhow!("no"));
    until("the prune", async || Ok(rig.client.job(real).await?.is_none())).await?;

    enqueue().await?;
    first.fail(anyhow!("too late"));
    rig.reaches(old, Cancelled).await?;
    rig.started().await?.complete();
    let report = soon("the stop", worker.stopped()).await?;
    ensure!(report.exit_code() == 1 && report.to_string().contains(&real.to_string()), "{report}");
    Ok(())
}
