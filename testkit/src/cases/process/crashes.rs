//! Workers that die.

use anyhow::{Result, ensure};
use rustix::process::Signal;
use winddown_core::JobState::{Completed, Failed, Ready, Running};
use winddown_core::{Job, JobOptions, JobSpec, Phase, RunEnd, Unique, Worker};

use super::program::{Act, Drill, Plan};
use crate::backend::Fixture;
use crate::cases::rig::{AGES, Rig, SHORT_LEASE, ends, expect, last_error, ms, soon, until};

cases![
    a_crash_uses_no_attempt_and_is_recorded_as_a_crash,
    a_job_that_kills_its_worker_fails_while_its_neighbours_complete,
    a_job_that_advances_between_crashes_is_never_failed_for_them,
    a_worker_killed_while_stopping_has_not_crashed,
    an_at_most_once_kind_does_not_start_again_whoever_rescues_it,
    a_killed_workers_children_die_with_it,
    a_crash_fails_an_at_most_once_job_and_frees_its_keys_and_dependants,
    a_job_outlives_any_number_of_neighbours_that_kill_its_worker,
];

async fn a_crash_uses_no_attempt_and_is_recorded_as_a_crash(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Drill::new(0)).max_attempts(1).await?.id();
    let mut victim = Plan::doomed(fixture, Act::Sleep(AGES)).start()?;
    victim.says("start").await?;
    victim.kill().await?;
    let _next = Plan::new(fixture, Act::Return).start()?;
    let job = rig.reaches(id, Completed).await?;
    ensure!(ends(&job) == [RunEnd::Crashed, RunEnd::Completed]);
    ensure!(job.history()[0].worker_name().ends_with(&format!(":{}", victim.id)), "{job:?}");
    expect(&job, Completed, [1, 0, 1])
}

async fn a_job_that_kills_its_worker_fails_while_its_neighbours_complete(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let good = rig.client.enqueue_many((1..=20).map(Drill::new)).await?;
    let bad = Drill { act: Some(Act::Abort), ..Drill::new(0) };
    let bad = rig.client.enqueue(bad).priority(1).await?.id();
    let plan = Plan { concurrency: 32, ..Plan::doomed(fixture, Act::Sleep(ms(150))) };
    for _ in 0..5 {
        plan.start()?.exit().await?;
    }
    let _last = plan.start()?;
    until("all to end", async || Ok(rig.client.counts().await?.unfinished() == 0)).await?;
    let job = rig.job(bad).await?;
    ensure!(last_error(&job).contains("crash limit is 5"), "{job:?}");
    expect(&job, Failed, [0, 0, 5])?;
    for id in good.iter().map(|job| job.id()) {
        let job = rig.job(id).await?;
        ensure!(job.state() == Completed && job.crashes() <= 2, "{job:?}");
    }
    Ok(())
}

async fn a_job_that_advances_between_crashes_is_never_failed_for_them(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id =
        rig.client.enqueue(Drill::new(0)).options(JobOptions::new().max_crashes(2)).await?.id();
    for step in 1..=3 {
        let mut worker = Plan::doomed(fixture, Act::Advance).start()?;
        let saved = step.to_string();
        until("a step", async || Ok(rig.reaches(id, Running).await?.checkpoint() == Some(&saved)))
            .await?;
        worker.kill().await?;
    }
    expect(&rig.job(id).await?, Running, [0, 0, 2])
}

/// Starts a worker, and kills it once it has a job and has begun to stop.
async fn kill_while_stopping(fixture: &Fixture, rig: &Rig) -> Result<()> {
    let mut victim =
        Plan { soft_stop_timeout: AGES, ..Plan::doomed(fixture, Act::Sleep(AGES)) }.start()?;
    victim.says("start").await?;
    victim.signal(Signal::TERM)?;
    until("the store to hear", async || {
        Ok(rig.client.workers().await?[0].phase() == Phase::Draining)
    })
    .await?;
    victim.kill().await
}

async fn a_worker_killed_while_stopping_has_not_crashed(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let slow = rig.client.enqueue(Drill::new(0)).await?.id();
    kill_while_stopping(fixture, &rig).await?;
    let _next = Plan::new(fixture, Act::Return).start()?;
    expect(&rig.reaches(slow, Completed).await?, Completed, [1, 1, 0])
}

async fn an_at_most_once_kind_does_not_start_again_whoever_rescues_it(
    fixture: &Fixture,
) -> Result<()> {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Once {}
    impl Job for Once {
        const KIND: &'static str = Drill::KIND;
        type Output = ();

        fn options() -> JobOptions {
            JobOptions::new().at_most_once()
        }
    }
    let rig = Rig::new(fixture).await?;
    let by_name = JobSpec::raw(Drill::KIND, serde_json::to_string(&Drill::new(0))?);
    let id = rig.client.enqueue(by_name).await?.id();
    kill_while_stopping(fixture, &rig).await?;
    let _stranger = rig.worker().build()?.start().await?;
    rig.reaches(id, Ready).await?;

    let worker = Worker::builder(rig.client.clone()).handle(async |_: Once, _| anyhow::Ok(()));
    let _worker = worker.build()?.start().await?;
    ensure!(last_error(&rig.reaches(id, Failed).await?).contains("at most once"));
    ensure!(rig.client.retry(id).await?);
    rig.reaches(id, Completed).await.map(drop)
}

async fn a_killed_workers_children_die_with_it(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue(Drill::new(0)).await?;
    let mut worker = Plan::new(fixture, Act::Child).start()?;
    worker.says("start").await?;
    worker.kill().await?;
    soon("the child and its own child to die", worker.output_ends()).await?
}

async fn a_crash_fails_an_at_most_once_job_and_frees_its_keys_and_dependants(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let unique = || rig.client.enqueue(Drill::new(0)).unique(Unique::by_args()).key("k", 1);
    let id = unique().options(JobOptions::new().at_most_once()).await?.id();
    let behind = rig.client.enqueue(Drill::new(1)).key("k", 1).await?.id();
    let dependant = rig
        .client
        .enqueue(Drill::new(2))
        .options(JobOptions::new().after([id]).run_anyway())
        .await?
        .id();
    let mut victim = Plan::doomed(fixture, Act::Sleep(AGES)).start()?;
    victim.says("start 0").await?;
    victim.kill().await?;

    let _next = Plan::new(fixture, Act::Return).start()?;
    rig.reaches(behind, Completed).await?;
    rig.reaches(dependant, Completed).await?;
    let job = rig.job(id).await?;
    ensure!(last_error(&job) == "its worker died, and it may start at most once");
    ensure!(!unique().await?.is_duplicate());
    expect(&job, Failed, [0, 0, 1])
}

async fn a_job_outlives_any_number_of_neighbours_that_kill_its_worker(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let neighbour =
        |life| rig.client.enqueue(Drill { act: Some(Act::Sleep(AGES)), ..Drill::new(life) });
    let plan = Plan { concurrency: 2, ..Plan::doomed(fixture, Act::Sleep(AGES)) };
    let (id, mut guilty) =
        (rig.client.enqueue(Drill::new(0)).await?.id(), neighbour(1).await?.id());
    let mut worker = plan.start()?;
    rig.reaches(guilty, Running).await?;
    for life in 2..=5 {
        // Each worker has a new neighbour before it rescues the job. The last has time to wait for it.
        let lease = if life == 5 { SHORT_LEASE } else { plan.lease };
        let (mut next, new) =
            (Plan { lease, ..plan.clone() }.start()?, neighbour(life).await?.id());
        next.says(&format!("start {life}")).await?;
        worker.kill().await?;
        rig.client.cancel(guilty).await?;
        let rescued = async || {
            let job = rig.job(id).await?;
            Ok(job.state() == Running && job.crashes() as usize == life - 1)
        };
        until("the job to be claimed again", rescued).await?;
        rig.client.wait(guilty).await?;
        (worker, guilty) = (next, new);
    }
    worker.kill().await?;
    rig.client.cancel(guilty).await?;
    let _last = Plan::new(fixture, Act::Return).start()?;
    expect(&rig.reaches(id, Completed).await?, Completed, [1, 0, 4])
}
