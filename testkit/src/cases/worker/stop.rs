//! Stopping, with the store in good health.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use tokio::sync::{Mutex, oneshot};
use winddown_core::JobState::{Completed, Ready, Running};
use winddown_core::{CancelReason, Fate, JobId, Phase, RunEnd, StopCause, Supervisor};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, ends, expect, ms, patient, policy, soon, until};

cases![
    running_jobs_get_their_time_and_the_stop_ends_with_them,
    an_interrupted_job_is_ready_at_once_in_its_place_with_no_attempt_used,
    jobs_that_ignore_the_stop_are_dropped_or_abandoned_and_go_back,
    the_reason_for_cancelling_decides_what_an_error_means,
    a_hard_stop_cuts_a_soft_one_short,
    a_job_whose_drop_guard_blocks_is_abandoned_and_goes_back,
    ten_thousand_held_jobs_all_go_back,
    dropping_the_handle_stops_the_worker,
    dropping_the_runtime_puts_the_jobs_back_first,
    a_job_enqueued_during_the_stop_is_stored_and_services_close_in_reverse,
    a_service_that_hangs_does_not_keep_jobs_from_going_back,
];

async fn running_jobs_get_their_time_and_the_stop_ends_with_them(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (first, second) = (rig.enqueue(0).await?, rig.enqueue(1).await?);
    let (trigger, triggered) = oneshot::channel::<()>();
    let worker = rig.worker().concurrency(1).soft_stop_timeout(AGES).build()?;
    let worker = tokio::spawn(worker.run_until(triggered));
    let run = rig.started().await?;
    ensure!(!run.ctx.is_stopping());
    drop(trigger);
    ensure!(soon("the stop to begin", run.ctx.stopping()).await?.reason() == CancelReason::Stop);
    // The worker acts on a phase before it tells the store of it.
    let is_draining = async || Ok(rig.client.workers().await?[0].phase() == Phase::Draining);
    until("the store to hear", is_draining).await?;
    ensure!(run.ctx.check().is_ok() && run.ctx.time_left().is_some_and(|left| left <= AGES));
    run.complete();

    let report = soon("the stop", worker).await???;
    ensure!(report.is_clean() && report.ids(Fate::Completed) == [first], "{report}");
    ensure!(report.jobs().len() == 1 && report.time_in(Phase::Cancelling).is_zero());
    expect(&rig.job(first).await?, Completed, [1, 0, 0])?;
    expect(&rig.job(second).await?, Ready, [0, 0, 0])
}

async fn an_interrupted_job_is_ready_at_once_in_its_place_with_no_attempt_used(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(1).await?.id();
    let worker = rig.worker().concurrency(1).soft_stop_timeout(ms(1000)).hard_stop_timeout(AGES);
    let worker = worker.build()?.start().await?;
    rig.started().await?.cooperate();
    rig.enqueue(1).await?;
    let report = soon("the stop", worker.stop()).await?;
    expect(&rig.job(id).await?, Ready, [0, 1, 0])?;
    ensure!(report.is_clean() && report.ids(Fate::Interrupted) == [id], "{report}");
    ensure!(report.time_in(Phase::Draining) == ms(1000));

    let _second = rig.worker().concurrency(1).build()?.start().await?;
    let run = rig.started().await?;
    ensure!((run.ctx.id(), run.ctx.attempt()) == (id, 1));
    run.complete();
    ensure!(ends(&rig.reaches(id, Completed).await?) == [RunEnd::Interrupted, RunEnd::Completed]);
    Ok(())
}

async fn jobs_that_ignore_the_stop_are_dropped_or_abandoned_and_go_back(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue_many([Probe(0), Probe(1)]).max_attempts(1).await?;
    let worker = rig.worker().stop_policy(patient(ms(0))).build()?.start().await?;
    let (deaf, blocking) = (rig.started().await?, rig.started().await?);
    let ids = [deaf.ctx.id(), blocking.ctx.id()];
    let _gate = blocking.block().await?;

    let report = soon("the stop", worker.stop()).await?;
    ensure!(report.ids(Fate::Interrupted) == ids[..1] && report.ids(Fate::Abandoned) == ids[1..]);
    ensure!(report.is_clean() && deaf.is_dropped(), "{report}");
    let _second = rig.worker().build()?.start().await?;
    rig.started_many(2).await?.into_iter().for_each(|run| run.complete());
    for id in ids {
        expect(&rig.reaches(id, Completed).await?, Completed, [1, 1, 0])?;
    }
    Ok(())
}

async fn the_reason_for_cancelling_decides_what_an_error_means(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue_many((0..4).map(Probe)).await?;
    let worker = rig.worker().soft_stop_timeout(AGES).hard_stop_timeout(AGES);
    let worker = worker.build()?.start().await?;
    let runs = <[_; 4]>::try_from(rig.started_many(4).await?).map_err(|_| anyhow!("not four"))?;
    let ids: Vec<JobId> = runs.iter().map(|run| run.ctx.id()).collect();
    let [fails_early, gives_way, fails_late, completes_late] = runs;

    drop(worker.stop());
    fails_early.fail(anyhow!("its own fault"));
    let interrupted = gives_way.ctx.stopping().await;
    gives_way.fail(anyhow!(interrupted).context("giving way"));
    expect(&rig.reaches(ids[0], Ready).await?, Ready, [1, 0, 0])?;
    expect(&rig.reaches(ids[1], Ready).await?, Ready, [0, 1, 0])?;

    let stopped = worker.stop_and_cancel();
    fails_late.fail(anyhow!("connection closed"));
    completes_late.complete();
    let report = soon("the stop", stopped).await?;
    expect(&rig.job(ids[2]).await?, Ready, [0, 1, 0])?;
    expect(&rig.job(ids[3]).await?, Completed, [1, 0, 0])?;
    let fates = [Fate::Failed, Fate::Interrupted, Fate::Interrupted, Fate::Completed];
    ensure!(ids.iter().zip(fates).all(|(id, fate)| report.ids(fate).contains(id)), "{report}");
    Ok(())
}

async fn a_hard_stop_cuts_a_soft_one_short(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().soft_stop_timeout(AGES).hard_stop_timeout(AGES);
    let worker = worker.build()?.start().await?;
    rig.started().await?.cooperate();
    let (soft, stopper) = (tokio::spawn(worker.stop()), worker.stopper());
    ensure!(worker.phase() == Phase::Draining);
    let hard = tokio::spawn(async move { stopper.stop_and_cancel().await });
    for report in [soon("the soft stop", soft).await??, soon("the hard stop", hard).await??] {
        ensure!(report.ids(Fate::Interrupted) == [id], "{report}");
    }
    ensure!(worker.phase() == Phase::Stopped && worker.stop().await.is_clean());
    Ok(())
}

async fn a_job_whose_drop_guard_blocks_is_abandoned_and_goes_back(fixture: &Fixture) -> Result<()> {
    struct Blocking(std::sync::mpsc::Receiver<()>);
    impl Drop for Blocking {
        fn drop(&mut self) {
            _ = tokio::task::block_in_place(|| self.0.recv());
        }
    }
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().stop_policy(patient(ms(0))).build()?.start().await?;
    let (_gate, opened) = std::sync::mpsc::channel();
    let guard = Blocking(opened);
    rig.started().await?.then(async move {
        let _guard = guard;
        std::future::pending().await
    });
    let report = soon("the stop", worker.stop()).await?;
    ensure!(report.is_clean() && report.ids(Fate::Abandoned) == [id], "{report}");
    ensure!(report.time_in(Phase::Closing) >= ms(1000), "{report}");
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn ten_thousand_held_jobs_all_go_back(fixture: &Fixture) -> Result<()> {
    const JOBS: usize = 10_000;
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue_many((0..JOBS).map(Probe)).await?;
    let policy = policy(ms(0)).with_close_timeout(ms(30_000));
    let worker = rig.worker().concurrency(JOBS).stop_policy(policy).build()?.start().await?;
    let runs = rig.started_many(JOBS).await?;
    let report = soon("the stop", worker.stop()).await?;
    ensure!(report.is_clean() && report.jobs().len() == JOBS, "{report}");
    ensure!(rig.count(Ready).await? == JOBS);
    for run in runs.iter().step_by(100) {
        expect(&rig.job(run.ctx.id()).await?, Ready, [0, 1, 0])?;
    }
    for mut run in runs {
        run.dropped().await?;
    }
    Ok(())
}

async fn dropping_the_handle_stops_the_worker(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().build()?.start().await?;
    let (_run, stopper) = (rig.started().await?, worker.stopper());
    drop(worker);
    ensure!(*soon("the stop", stopper.stopped()).await?.cause() == StopCause::HandleDropped);
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn dropping_the_runtime_puts_the_jobs_back_first(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().soft_stop_timeout(AGES).build()?;
    let (end, ended) = oneshot::channel::<()>();
    let main = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        let handle = runtime.block_on(worker.start())?;
        drop(runtime.block_on(ended));
        drop(runtime);
        anyhow::Ok((handle.phase(), handle))
    });
    let _run = rig.started().await?;
    drop(end);
    let (phase, handle) = soon("the runtime to drop", main).await???;
    ensure!(
        phase == Phase::Stopped && *handle.stopped().await.cause() == StopCause::RuntimeDropped
    );
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn a_job_enqueued_during_the_stop_is_stored_and_services_close_in_reverse(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let closed = Arc::new(Mutex::new(Vec::new()));
    let close = |name: &'static str| {
        let (closed, client) = (Arc::clone(&closed), rig.client.clone());
        async move {
            let ready = client.counts().await.map_or(0, |counts| counts.total(Ready));
            closed.lock().await.push((name, ready));
        }
    };
    let client = rig.client.clone();
    let supervisor = Supervisor::new()
        .stop_policy(patient(AGES))
        .on_close("pool", close("pool"))
        .service("queue", rig.worker().stop_policy(patient(AGES)).build()?)
        .on_close("listener", close("listener"))
        .task("requests", async move |ctx| {
            let _ = ctx.stopping().await;
            client.enqueue(Probe(0)).await.map(drop)
        });
    let report = soon("the stop", supervisor.start().await?.stop()).await?;
    ensure!(report.is_clean() && !rig.more_started().await, "{report}");
    ensure!(*closed.lock().await == [("listener", 1), ("pool", 1)]);
    Ok(())
}

async fn a_service_that_hangs_does_not_keep_jobs_from_going_back(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let (gate, opened) = oneshot::channel::<()>();
    let supervisor = Supervisor::new()
        .stop_policy(patient(ms(0)))
        .service("queue", rig.worker().stop_policy(patient(ms(0))).build()?)
        .task("stream", async |_| std::future::pending::<Result<()>>().await)
        .on_close("flush", async { drop(opened.await) });
    let handle = supervisor.start().await?;
    let _run = rig.started().await?;
    expect(&rig.job(id).await?, Running, [0, 0, 0])?;
    let stopped = handle.stop();
    expect(&rig.reaches(id, Ready).await?, Ready, [0, 1, 0])?;
    drop(gate);
    let report = soon("the stop", stopped).await?;
    let overran: Vec<_> =
        report.services().iter().filter(|s| s.overran()).map(|s| s.name()).collect();
    ensure!(overran == ["stream"] && report.unsaved().is_empty(), "{report}");
    Ok(())
}
