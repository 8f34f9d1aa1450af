//! Retrying by hand: in order, and never without a parent.

use anyhow::{Result, anyhow, ensure};
use winddown_core::JobState::{Cancelled, Completed, Failed, Ready, Waiting};
use winddown_core::{Error, Filter, JobId, JobOptions, JobSpec, Permanent, Unique};

use crate::backend::Fixture;
use crate::cases::rig::{Probe, Rig, expect, ms, until};

cases![
    many_jobs_of_one_key_are_retried_in_their_order,
    a_long_chain_is_retried_whole,
    a_job_that_was_replaced_is_not_retried,
    a_job_whose_parent_is_gone_is_not_retried,
    a_failed_job_keeps_its_parent_for_a_late_retry,
    a_handler_is_never_given_fewer_parents_than_its_job_has,
];

/// More than two calls to the store retry.
const MANY: usize = 250;

async fn many_jobs_of_one_key_are_retried_in_their_order(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue_many((0..MANY).map(Probe)).key("k", 1).await?;
    ensure!(rig.client.cancel_many(Filter::new().limit(1000)).await?.items().len() == MANY);
    let oldest = rig.client.retry_many(Filter::new().limit(5)).await?;
    let rest = rig.client.retry_many(Filter::new().state(Cancelled)).await?;
    ensure!((oldest.ids().len(), rest.ids().len()) == (5, MANY - 5));

    let _worker = rig.worker().build()?.start().await?;
    for number in 0..MANY {
        let run = rig.started().await?;
        ensure!(run.number == number, "job {} ran in the place of {number}", run.number);
        run.complete();
    }
    Ok(())
}

async fn a_long_chain_is_retried_whole(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let jobs = rig.client.enqueue_many(JobSpec::chain((0..MANY).map(Probe))).await?;
    ensure!(rig.client.cancel(jobs[0].id()).await? && rig.count(Cancelled).await? == MANY);
    ensure!(rig.client.retry_many(Filter::new().state(Ready)).await?.ids().is_empty());
    let retried = rig.client.retry_many(Filter::new()).await?;
    ensure!(retried.ids().iter().copied().eq(jobs.iter().map(|job| job.id())), "{retried:?}");
    ensure!((rig.count(Ready).await?, rig.count(Waiting).await?) == (1, MANY - 1));
    Ok(())
}

async fn a_job_that_was_replaced_is_not_retried(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let enqueue = |number| rig.client.enqueue(Probe(number)).unique(Unique::by_key("k").replace());
    let (stale, latest) = (enqueue(1).await?.id(), enqueue(2).await?.id());
    ensure!(rig.client.cancel(latest).await? && !rig.client.retry(stale).await?);
    let retried = rig.client.retry_many(Filter::new()).await?;
    ensure!(retried.ids() == [latest] && retried.passed_over() == [stale], "{retried:?}");
    Ok(())
}

async fn a_job_whose_parent_is_gone_is_not_retried(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let deleted = rig.enqueue(0).await?;
    let orphan = rig.client.enqueue(Probe(1)).after([deleted]).await?.id();
    ensure!(rig.client.delete(deleted).await?);
    let refused = rig.client.retry(orphan).await;
    ensure!(names(&refused, deleted), "{refused:?}");
    let retried = rig.client.retry_many(Filter::new()).await?;
    ensure!(retried.ids().is_empty() && retried.passed_over() == [orphan]);
    expect(&rig.job(orphan).await?, Cancelled, [0, 0, 0])
}

async fn a_handler_is_never_given_fewer_parents_than_its_job_has(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let [kept, deleted] = [rig.enqueue(0).await?, rig.enqueue(1).await?];
    rig.client
        .enqueue(Probe(2))
        .after([kept, deleted])
        .options(JobOptions::new().run_anyway())
        .await?;
    ensure!(rig.client.delete(deleted).await?);
    let _worker = rig.worker().build()?.start().await?;
    rig.started().await?.complete();
    rig.reaches(kept, Completed).await?;
    let parents = rig.started().await?.ctx.parents().await;
    ensure!(names(&parents, deleted), "{parents:?}");
    Ok(())
}

fn names<T>(result: &Result<T, Error>, missing: JobId) -> bool {
    matches!(result, Err(error) if error.to_string().contains(&missing.to_string()))
}

async fn a_failed_job_keeps_its_parent_for_a_late_retry(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let parent = rig.enqueue(0).await?;
    let child = rig.client.enqueue(Probe(1)).after([parent]).await?.id();
    let _worker = rig.worker().keep_completed(ms(0)).build()?.start().await?;
    rig.started().await?.complete();
    rig.started().await?.fail(anyhow!(Permanent::new("no")));
    rig.reaches(child, Failed).await?;
    let later = rig.enqueue(2).await?;
    rig.started().await?.complete();
    until("a prune", async || Ok(rig.client.job(later).await?.is_none())).await?;
    let deleted = rig.client.delete_many(Filter::new().state(Completed)).await?;
    ensure!(deleted.items().is_empty() && deleted.passed_over() == [parent], "{deleted:?}");

    ensure!(rig.client.retry(child).await?);
    let run = rig.started().await?;
    ensure!(run.ctx.parents().await?[0].output_of::<Probe>()? == "done");
    run.complete();
    until("the parent to be pruned", async || Ok(rig.client.job(parent).await?.is_none())).await
}
