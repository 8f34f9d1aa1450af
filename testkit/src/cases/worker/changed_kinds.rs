//! Old and new workers side by side, when a kind's type or name has changed.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use winddown_core::JobState::{Completed, Failed};
use winddown_core::{
    Context, Filter, Job, JobOptions, JobSpec, Reason, RunEnd, Worker, WorkerRecord,
};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, ends, expect, last_error, soon, until};

cases![
    a_job_that_does_not_decode_waits_unharmed_for_a_worker_that_can,
    an_old_worker_leaves_a_changed_kind_to_a_new_one,
    a_lone_worker_gets_past_any_number_of_jobs_that_do_not_decode,
    a_program_that_works_until_done_does_not_wait_for_a_deploy,
    a_kind_runs_the_jobs_of_its_former_names,
    a_preflight_names_what_a_worker_could_not_run,
];

/// What [`Probe`] is after a deploy.
#[derive(Serialize, Deserialize)]
struct Changed {
    size: f64,
}

impl Job for Changed {
    const KIND: &'static str = Probe::KIND;
    type Output = f64;
}

#[derive(Serialize, Deserialize)]
struct Renamed(usize);

impl Job for Renamed {
    const KIND: &'static str = "renamed";
    const FORMER_KINDS: &'static [&'static str] = &[Probe::KIND];
    type Output = String;
}

fn changed(count: usize) -> impl Iterator<Item = Changed> {
    (0..count).map(|_| Changed { size: 1.0 })
}

async fn a_job_that_does_not_decode_waits_unharmed_for_a_worker_that_can(
    fixture: &Fixture,
) -> Result<()> {
    const ARGS: &str = r#"{ "size": 1e3 }"#;
    let rig = Rig::new(fixture).await?;
    let once = JobOptions::new().at_most_once();
    let id = rig.client.enqueue(JobSpec::raw(Probe::KIND, ARGS)).options(once).await?.id();
    let neighbour = rig.enqueue(1).await?;
    let old = rig.worker().build()?.start().await?;
    rig.started().await?.complete();
    rig.reaches(neighbour, Completed).await?;
    let explains = |reason: &Reason| {
        reason.code() == "undecodable" && reason.to_string().contains("invalid type: map")
    };
    until("the reason", async || Ok(rig.client.why(id).await?.iter().any(explains))).await?;
    old.stop().await;
    let job = rig.job(id).await?;
    ensure!(last_error(&job).contains("cannot decode") && job.args() == ARGS, "{job:?}");

    let new =
        Worker::builder(rig.client.clone()).handle(async |job: Changed, _| anyhow::Ok(job.size));
    let _new = new.build()?.start().await?;
    let job = rig.reaches(id, Completed).await?;
    ensure!(
        job.output() == Some("1000.0") && ends(&job) == [RunEnd::Undecodable, RunEnd::Completed]
    );
    expect(&job, Completed, [1, 0, 0])
}

async fn an_old_worker_leaves_a_changed_kind_to_a_new_one(fixture: &Fixture) -> Result<()> {
    let (rig, gate) = (Rig::new(fixture).await?, Arc::new(Semaphore::new(0)));
    let handler =
        async |job: Changed, _, gate: Arc<Semaphore>| gate.acquire().await.map(|_| job.size);
    let new = Worker::builder(rig.client.clone()).handle_with(&gate, handler);
    let _new = new.build()?.start().await?;
    let _old = rig.worker().build()?.start().await?;
    rig.client.enqueue_many(changed(1000)).max_attempts(3).await?;
    let tells =
        |worker: &WorkerRecord| worker.trouble().is_some_and(|it| it.contains("cannot decode"));
    until("the old worker to say so", async || Ok(rig.client.workers().await?.iter().any(tells)))
        .await?;
    gate.add_permits(1000);
    until("all to end", async || Ok(rig.client.counts().await?.unfinished() == 0)).await?;
    ensure!(rig.count(Failed).await? == 0);

    // It tries its 16 slots every few seconds. Left to itself, it has had every job many times by now.
    let (mut filter, mut touched) = (Some(Filter::new().limit(1000)), 0);
    while let Some(next) = filter.take() {
        let page = rig.client.list(next.clone()).await?;
        filter = page.next().map(|id| next.before(id));
        touched += page.into_items().iter().filter(|job| job.history().len() > 1).count();
    }
    ensure!((1..500).contains(&touched), "the old worker had {touched} of the jobs");
    Ok(())
}

async fn a_lone_worker_gets_past_any_number_of_jobs_that_do_not_decode(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue_many(changed(500)).await?;
    let good = rig.enqueue(1).await?;
    // Each is the other's only company, and no better at decoding.
    let _first = rig.worker().concurrency(2).build()?.start().await?;
    let _second = rig.worker().concurrency(2).build()?.start().await?;
    rig.started().await?.complete();
    rig.reaches(good, Completed).await.map(drop)
}

async fn a_program_that_works_until_done_does_not_wait_for_a_deploy(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Changed { size: 1.0 }).max_attempts(2).await?.id();
    let worker = rig.worker().stop_when_done().build()?.start().await?;
    ensure!(soon("the stop", worker.stopped()).await?.exit_code() == 1);
    expect(&rig.job(id).await?, Failed, [2, 0, 0])
}

async fn a_kind_runs_the_jobs_of_its_former_names(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let ids = [rig.enqueue(1).await?, rig.client.enqueue(Renamed(2)).await?.id()];
    let handler =
        async |job: Renamed, ctx: Context| anyhow::Ok(format!("{} {}", ctx.kind(), job.0));
    let worker = || Worker::builder(rig.client.clone()).handle(handler);
    let _worker = worker().build()?.start().await?;
    for (id, output) in ids.into_iter().zip([r#""probe 1""#, r#""renamed 2""#]) {
        ensure!(rig.reaches(id, Completed).await?.output() == Some(output));
    }
    ensure!(worker().handle(async |_: Changed, _| anyhow::Ok(0.0)).build().is_err());
    Ok(())
}

async fn a_preflight_names_what_a_worker_could_not_run(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let worker = rig.worker().build()?;
    rig.client.enqueue_many((0..1200).map(Probe)).await?;
    rig.client.enqueue(JobSpec::raw("elsewhere", "1")).queue("other").await?;
    let ended = rig.client.enqueue(JobSpec::raw("ended", "1")).await?.id();
    rig.client.cancel(ended).await?;
    let found = worker.preflight().await?;
    ensure!(found.jobs == 1200 && found.misfits.is_empty(), "{found}");

    let bad = rig.client.enqueue_many(changed(3)).delay(AGES).await?;
    let followed =
        rig.client.enqueue(Probe(0)).options(JobOptions::new().on_failure(Renamed(0))).await?.id();
    let found = worker.preflight().await?;
    let misfits =
        found.misfits.iter().map(|it| (&*it.kind, it.jobs, it.sample, it.error.is_some()));
    ensure!(
        misfits.eq([("probe", 3, bad[2].id(), true), ("renamed", 1, followed, false)]),
        "{found}"
    );
    ensure!(found.to_string().contains(&format!(r#"3 of kind "probe", such as {}"#, bad[2].id())));
    ensure!(rig.client.workers().await?.is_empty() && !rig.more_started().await);
    Ok(())
}
