//! Work that is getting nowhere, and work that must not start twice.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::future::try_join_all;
use winddown_core::JobState::{Completed, Failed, Running};
use winddown_core::store::{Exchange, Next, Settlement, Tally, Want, WorkerInfo};
use winddown_core::{CancelReason, Event, JobId, JobOptions, RunEnd, Snooze, WorkerId};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, ends, expect, last_error, ms, soon, until};
use crate::link::Link;

cases![
    a_run_times_out_only_once_it_stops_making_progress,
    a_job_that_is_interrupted_again_and_again_without_advancing_is_pointed_out,
    an_at_most_once_job_fails_rather_than_start_again,
    a_job_on_its_last_chance_runs_alone,
    an_at_most_once_job_put_back_by_a_stranger_does_not_start,
    waiting_for_the_store_is_no_lack_of_progress,
];

/// Longer than a [stall](crate::cases::rig::STALL).
const PROGRESS_TIMEOUT: Duration = ms(4000);

async fn a_run_times_out_only_once_it_stops_making_progress(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let options = JobOptions::new().progress_timeout(PROGRESS_TIMEOUT).max_attempts(1);
    rig.client.enqueue_many((0..3).map(Probe)).options(options).await?;
    let _worker = rig.worker().build()?.start().await?;
    // Each kind of sign alone has to bridge more than the timeout.
    let give_signs = async |_| {
        let run = rig.started().await?;
        for sign in 0..22 {
            match run.number {
                0 => run.ctx.note_progress(),
                1 => run.ctx.report_progress(sign, 22),
                _ => run.ctx.save_checkpoint(&sign).await?,
            }
            tokio::time::sleep(PROGRESS_TIMEOUT / 20).await;
            run.ctx.check()?;
        }
        let cancelled = soon("the timeout", run.ctx.cancelled()).await?;
        ensure!(cancelled.reason() == CancelReason::NoProgress);
        let job = rig.reaches(run.ctx.id(), Failed).await?;
        ensure!(ends(&job) == [RunEnd::TimedOut] && last_error(&job) == "made no progress for 4s");
        anyhow::Ok(())
    };
    try_join_all((0..3).map(give_signs)).await.map(drop)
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
    // A job that the runtime is slow to start is claimed twice.
    warned.dedup();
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

/// Enqueues a job, and leaves it as a rescuer would after this many crashes in a row.
async fn crashed(fixture: &Fixture, rig: &Rig, options: JobOptions, crashes: i32) -> Result<JobId> {
    let id = rig.client.enqueue(Probe(0)).options(options).await?.id();
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("rescuer").lease(AGES);
    let info = info.queues(vec!["default".into()]).kinds(vec!["probe".into()]).build();
    let store = fixture.store().await?;
    let rescuer = store.join(Arc::new(info)).await?;
    let wants = vec![Want::builder().queue("default").limit(1).build()];
    let reply =
        rescuer.exchange(Arc::new(Exchange::builder().number(1).wants(wants).build())).await?;
    let tally = Tally { attempts: 0, interruptions: 0, crashes, crash_streak: crashes };
    let settlement =
        Settlement::builder().job(id).token(reply.claimed[0].claim.token).next(Next::Requeue);
    rescuer.settle(Arc::new([settlement.tally(tally).suspect(crashes >= 2).build()])).await?;
    Ok(id)
}

async fn a_job_on_its_last_chance_runs_alone(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = crashed(fixture, &rig, JobOptions::new(), 4).await?;
    rig.client.enqueue_many([Probe(1), Probe(2)]).await?;
    let _worker = rig.worker().build()?.start().await?;
    let alone = rig.started().await?;
    until("the others to go back", async || Ok(rig.count(Running).await? == 1)).await?;
    ensure!(alone.ctx.id() == id && !rig.more_started().await);
    alone.complete();
    rig.started_many(2).await.map(drop)
}

async fn an_at_most_once_job_put_back_by_a_stranger_does_not_start(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = crashed(fixture, &rig, JobOptions::new().at_most_once(), 1).await?;
    let _worker = rig.worker().build()?.start().await?;
    ensure!(last_error(&rig.reaches(id, Failed).await?).contains("at most once"));
    ensure!(!rig.more_started().await && rig.client.retry(id).await?);
    rig.started().await.map(drop)
}

async fn waiting_for_the_store_is_no_lack_of_progress(fixture: &Fixture) -> Result<()> {
    let (rig, link) = (Rig::new(fixture).await?, Link::new(fixture).await?);
    rig.client
        .enqueue_many([Probe(0), Probe(1)])
        .options(JobOptions::new().progress_timeout(PROGRESS_TIMEOUT))
        .await?;
    let _worker = rig.worker_on(&link.store).lease(AGES).build()?.start().await?;
    let (saving, discarding) = (rig.started().await?, rig.started().await?);
    link.cut();
    let heal = async {
        tokio::time::sleep(PROGRESS_TIMEOUT + ms(500)).await;
        link.heal();
    };
    let (saved, discarded, ()) =
        tokio::join!(saving.ctx.save_checkpoint(&1), discarding.ctx.discard_checkpoint(), heal);
    saved.and(discarded)?;
    Ok(saving.ctx.check().and(discarding.ctx.check())?)
}
