//! Fleet-wide limits, keys and dependencies.

use anyhow::{Result, anyhow, ensure};
use winddown_core::JobState::{Cancelled, Completed, Ready, Running, Waiting};
use winddown_core::{
    CancelCause, Context, Error, Filter, Job, JobId, JobOptions, JobSpec, Permanent, Rate, Unique,
    WaitingFor, Worker,
};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, expect, ms, size, soon, until};

cases![
    a_queues_concurrency_holds_across_workers_and_changes_at_run_time,
    a_queues_rate_holds_across_workers,
    a_key_keeps_strict_order_through_retries_stops_and_a_failure,
    a_key_with_a_long_line_does_not_hold_up_others,
    a_chain_runs_in_order_and_passes_outputs_on,
    a_failure_cancels_its_dependants_unless_they_run_anyway,
    a_job_gathers_the_outputs_of_many_parents,
    cycles_and_unknown_parents_are_refused,
];

async fn a_queues_concurrency_holds_across_workers_and_changes_at_run_time(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.limit_concurrency("default", Some(2)).await?;
    let worker = || rig.worker().poll_interval(AGES).soft_stop_timeout(AGES).build();
    let first = worker()?.start().await?;
    rig.client.enqueue_many((0..10).map(Probe)).await?;
    let (given_back, _kept) = (rig.started().await?, rig.started().await?);
    let _others = (worker()?.start().await?, worker()?.start().await?);

    // The job that it keeps holds it in its stop. A worker that leaves may take its wake-ups along.
    drop(first.stop());
    let stopping = given_back.ctx.stopping().await;
    given_back.fail(stopping);
    rig.started().await?.complete();
    rig.started().await?;
    ensure!(rig.count(Running).await? == 2);
    rig.client.limit_concurrency("default", Some(5)).await?;
    rig.started_many(3).await?;
    ensure!(
        rig.count(Running).await? == 5
            && rig.client.queues().await?[0].concurrency_limit() == Some(5)
    );
    rig.client.limit_concurrency("default", None).await?;
    rig.started_many(4).await.map(drop)
}

async fn a_queues_rate_holds_across_workers(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.limit_rate("default", Some(Rate::new(3, ms(200)))).await?;
    let worker = || rig.worker().poll_interval(AGES).build();
    let _workers = (worker()?.start().await?, worker()?.start().await?);
    rig.client.enqueue_many((0..12).map(Probe)).await?;
    rig.started_many(12).await?.into_iter().for_each(|run| run.complete());
    until("all to complete", async || Ok(rig.count(Completed).await? == 12)).await?;
    let jobs = rig.client.list(Filter::new()).await?;
    let mut starts: Vec<_> = jobs.items().iter().map(|job| job.history()[0].started_at()).collect();
    starts.sort();
    ensure!(starts.windows(4).all(|four| four[3] >= four[0] + ms(200)), "{starts:?}");
    Ok(())
}

async fn a_key_keeps_strict_order_through_retries_stops_and_a_failure(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let jobs = rig.client.enqueue_many((0..2).map(Probe)).key("tenant", 1).await?;
    rig.client.enqueue(Probe(2)).key("tenant", 1).priority(9).await?;
    let next = async |number| {
        let run = rig.started().await?;
        ensure!(run.number == number && rig.count(Running).await? == 1);
        Ok(run)
    };
    let first = rig.worker().build()?.start().await?;
    next(0).await?.cooperate();
    let behind = rig.job(jobs[1].id()).await?;
    ensure!(behind.waiting_for() == Some(WaitingFor::Key) && behind.key() == Some("tenant"));
    ensure!(behind.key_limit() == Some(1));
    let _others = (rig.worker().build()?.start().await?, rig.worker().build()?.start().await?);
    first.stop().await;
    next(0).await?.fail(anyhow!("again"));
    next(0).await?.complete();
    next(1).await?.fail(Permanent::new("for good"));
    next(2).await.map(drop)
}

async fn a_key_with_a_long_line_does_not_hold_up_others(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    for _ in 0..size(1, 200) {
        rig.client.enqueue_many((0..5000).map(|_| Probe(0))).key("busy", 2).priority(9).await?;
    }
    rig.client.enqueue(Probe(1)).key("quiet", 2).await?;
    let _worker = rig.worker().build()?.start().await?;
    let started: usize = rig.started_many(3).await?.iter().map(|run| run.number).sum();
    ensure!(started == 1 && rig.count(Running).await? == 3 && rig.count(Ready).await? == 0);
    Ok(())
}

/// Returns its own number plus its parents' outputs.
#[derive(serde::Serialize, serde::Deserialize)]
struct Sum(u64);

impl Job for Sum {
    const KIND: &'static str = "sum";
    type Output = u64;
}

async fn sum(Sum(own): Sum, ctx: Context) -> Result<u64> {
    let parents = if own == 1 { Vec::new() } else { ctx.parents().await? };
    parents.iter().try_fold(own, |sum, parent| Ok(sum + parent.output_of::<Sum>()?))
}

async fn a_chain_runs_in_order_and_passes_outputs_on(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = Worker::builder(rig.client.clone())
        .handle(sum)
        .poll_interval(AGES)
        .build()?
        .start()
        .await?;
    let jobs = rig.client.enqueue_many(JobSpec::chain([1, 20, 300].map(Sum))).await?;
    ensure!(soon("the chain", rig.client.wait_for_output::<Sum>(jobs[2].id())).await?? == 321);
    let late = rig.client.enqueue(Sum(4000)).after([jobs[2].id(), jobs[2].id()]).await?;
    ensure!(soon("a late dependant", rig.client.wait_for_output::<Sum>(late.id())).await?? == 4321);
    Ok(())
}

async fn a_failure_cancels_its_dependants_unless_they_run_anyway(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let chain = rig.client.enqueue_many(JobSpec::chain((0..3).map(Probe))).await?;
    let ids: Vec<_> = chain.iter().map(|job| job.id()).collect();
    rig.client.enqueue(Probe(9)).options(JobOptions::new().after([ids[2]]).run_anyway()).await?;
    ensure!(rig.job(ids[1]).await?.waiting_for() == Some(WaitingFor::Parents));
    let _worker = rig.worker().build()?.start().await?;
    rig.started().await?.fail(Permanent::new("no"));

    let tidy = rig.started().await?;
    ensure!(tidy.number == 9 && tidy.ctx.parents().await?[0].state() == Cancelled);
    for (job, parent) in [(ids[1], ids[0]), (ids[2], ids[1])] {
        ensure!(rig.job(job).await?.cancel_cause() == Some(CancelCause::Parent(parent)));
    }
    ensure!(rig.client.retry_many(Filter::new()).await?.ids() == ids);
    let again = rig.started().await?;
    ensure!(again.number == 0);
    expect(&rig.job(ids[1]).await?, Waiting, [0, 0, 0])
}

async fn a_job_gathers_the_outputs_of_many_parents(fixture: &Fixture) -> Result<()> {
    let (rig, parents) = (Rig::new(fixture).await?, size(1500, 10_000));
    let mut jobs: Vec<_> = (0..parents).map(|_| JobSpec::from(Sum(1))).collect();
    jobs.push(JobSpec::from(Probe(0)).after(jobs.iter().map(JobSpec::id)));
    rig.client.enqueue_many(jobs).await?;
    // With no retention, only the dependant keeps the parents and their outputs.
    let worker = rig.worker().handle(sum).concurrency(100).keep_completed(ms(0));
    let _worker = worker.build()?.start().await?;
    let last = rig.started().await?;
    // It ends after every parent, so a prune that takes it has passed them over.
    let witness = rig.client.enqueue(Sum(1)).await?.id();
    until("a prune", async || Ok(rig.client.job(witness).await?.is_none())).await?;
    let found = last.ctx.parents().await?;
    let outputs = found.iter().map(|parent| parent.output_of::<Sum>());
    ensure!(outputs.sum::<Result<u64, _>>()? == parents);
    last.complete();
    let is_done = async || Ok(rig.client.counts().await?.unfinished() == 0);
    until("the dependant to end", is_done).await?;
    until("the parents to be pruned", async || Ok(rig.count(Completed).await? == 0)).await
}

async fn cycles_and_unknown_parents_are_refused(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let [a, b, c, d] = [0, 1, 2, 3].map(|number| JobSpec::from(Probe(number)));
    let (a_id, b_id, c_id) = (a.id(), b.id(), c.id());
    let unique = d.options(JobOptions::new().unique(Unique::by_args()));
    let after_unique = JobSpec::from(Probe(4)).after([unique.id()]);
    for (jobs, cause) in [
        (vec![a.after([b_id]), b.after([a_id])], "no cycle"),
        (vec![c.after([c_id])], "no cycle"),
        (vec![unique, after_unique], "is unique"),
    ] {
        let result = rig.client.enqueue_many(jobs).await;
        ensure!(matches!(&result, Err(Error::Invalid(text)) if text.contains(cause)), "{result:?}");
    }
    let orphan = JobSpec::from(Probe(6)).after([JobId::generate()]);
    let result = rig.client.enqueue_many([Probe(5).into(), orphan]).await;
    ensure!(matches!(result, Err(Error::UnknownParent { .. })), "{result:?}");
    ensure!(rig.client.counts().await?.unfinished() == 0);
    Ok(())
}
