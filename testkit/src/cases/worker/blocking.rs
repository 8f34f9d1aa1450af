//! Code that cannot be stopped, outside a stop.

use std::sync::{Arc, mpsc};

use anyhow::{Result, ensure};
use tokio::sync::oneshot;
use winddown_core::JobState::{Cancelled, Failed, Ready, Running, Scheduled, Waiting};
use winddown_core::store::{WorkerInfo, millis};
use winddown_core::{
    Backoff, CancelReason, Context, Fate, Handle, JobId, JobOptions, RunEnd, WorkerId,
};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, STALL, ends, expect, ms, soon};

cases![
    a_job_that_times_out_is_held_until_its_thread_ends,
    a_job_that_is_cancelled_is_held_until_its_thread_ends,
    a_stop_hands_back_a_job_that_is_held_for_its_thread,
    a_job_that_is_held_for_its_thread_does_not_keep_its_worker_from_joining_again,
];

/// Makes the next run block a thread. Dropping the sender ends the thread.
async fn block(rig: &Rig) -> Result<(mpsc::Sender<()>, Context)> {
    let run = rig.started().await?;
    let lent = run.ctx.clone();
    let (ctx, (gate, opened), (began, begun)) =
        (run.ctx.clone(), mpsc::channel(), oneshot::channel());
    let work = move |_: &_| {
        began.send(()).unwrap_or(());
        opened.recv().unwrap_or(());
        String::new()
    };
    run.then(async move { Ok(ctx.blocking(work).await?) });
    soon("the thread", begun).await??;
    Ok((gate, lent))
}

/// Returns once the worker has had the time to drop a cancelled run, and to save what follows from
/// that. Its timers fire in order, so a later timeout that is saved proves it.
async fn outwait_the_drop(rig: &Rig) -> Result<()> {
    let witness = rig.client.enqueue(Probe(9)).timeout(ms(2000)).max_attempts(1).await?.id();
    ensure!(rig.started().await?.number == 9);
    rig.reaches(witness, Failed).await.map(drop)
}

/// A worker with a job whose thread has outlasted its timeout.
async fn overrun(rig: &Rig) -> Result<(Handle, JobId, mpsc::Sender<()>)> {
    // The thread has to begin before the timeout.
    let job = rig
        .client
        .enqueue(Probe(0))
        .timeout(STALL)
        .options(JobOptions::new().backoff(Backoff::fixed(AGES)));
    let id = job.key("k", 1).await?.id();
    let worker = rig.worker().concurrency(2).build()?.start().await?;
    let (gate, ctx) = block(rig).await?;
    ensure!(soon("the timeout", ctx.cancelled()).await?.reason() == CancelReason::Timeout);
    outwait_the_drop(rig).await?;
    expect(&rig.job(id).await?, Running, [0, 0, 0])?;
    Ok((worker, id, gate))
}

async fn a_job_that_times_out_is_held_until_its_thread_ends(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (_worker, id, gate) = overrun(&rig).await?;
    let [_, no_slot] = [rig.enqueue(1).await?, rig.enqueue(2).await?];
    let _other_slot = rig.started().await?;
    expect(&rig.job(no_slot).await?, Ready, [0, 0, 0])?;

    drop(gate);
    ensure!(ends(&rig.reaches(id, Scheduled).await?) == [RunEnd::TimedOut]);
    ensure!(rig.started().await?.number == 2);
    Ok(())
}

async fn a_job_that_is_cancelled_is_held_until_its_thread_ends(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let jobs = rig.client.enqueue_many([Probe(0), Probe(1)]).key("k", 1).await?;
    let _worker = rig.worker().build()?.start().await?;
    let (gate, ctx) = block(&rig).await?;
    ensure!(rig.client.cancel(jobs[0].id()).await?);
    ensure!(soon("the cancel", ctx.cancelled()).await?.reason() == CancelReason::Requested);
    outwait_the_drop(&rig).await?;
    expect(&rig.job(jobs[1].id()).await?, Waiting, [0, 0, 0])?;

    drop(gate);
    ensure!(rig.started().await?.number == 1);
    expect(&rig.job(jobs[0].id()).await?, Cancelled, [0, 0, 0])
}

async fn a_stop_hands_back_a_job_that_is_held_for_its_thread(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (worker, id, _gate) = overrun(&rig).await?;
    let report = soon("the stop", worker.stop()).await?;
    ensure!(report.ids(Fate::Failed).contains(&id) && report.unsaved().is_empty(), "{report}");
    expect(&rig.job(id).await?, Scheduled, [1, 0, 0])
}

async fn a_job_that_is_held_for_its_thread_does_not_keep_its_worker_from_joining_again(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (_worker, _, _gate) = overrun(&rig).await?;
    // Takes the worker's lease away, as a rescuer does that finds it expired.
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("rescuer").lease(AGES);
    let info = info.queues(vec!["other".into()]).kinds(vec!["other".into()]).build();
    let store = fixture.store().await?;
    let expired_before = store.now().await? + millis(AGES / 2);
    ensure!(
        store
            .join(Arc::new(info))
            .await?
            .rescue(Some(winddown_core::store::Expired::before(expired_before)), 10)
            .await?
            .len()
            == 1
    );

    rig.enqueue(1).await?;
    ensure!(rig.started().await?.number == 1);
    Ok(())
}
