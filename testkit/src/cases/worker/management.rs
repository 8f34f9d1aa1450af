//! Looking at the queue and steering it from another connection.

use std::time::SystemTime;

use anyhow::{Result, anyhow, ensure};
use winddown_core::JobState::{Cancelled, Completed, Failed, Ready, Running, Scheduled};
use winddown_core::{CancelReason, Error, Filter, JobId, Phase, RunEnd, StopCause};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, ends, expect, ms, soon, until};

cases![
    cancelling_a_running_job_tells_its_handler_and_then_drops_it,
    a_cancel_is_not_undone_by_a_stop_and_does_not_undo_a_completion,
    a_failed_job_can_be_retried_and_a_scheduled_one_moved,
    bulk_changes_take_one_batch_at_a_time,
    a_paused_queue_is_not_worked_until_it_is_resumed,
    a_worker_is_listed_with_its_phase_and_can_be_asked_to_stop,
    a_jobs_end_and_progress_can_be_followed_from_elsewhere,
];

async fn cancelling_a_running_job_tells_its_handler_and_then_drops_it(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (id, other) = (rig.enqueue(0).await?, rig.enqueue(1).await?);
    let _worker = rig.worker_on(&fixture.store().await?).build()?.start().await?;
    let mut runs = rig.started_many(2).await?;
    runs.sort_by_key(|run| run.number);
    ensure!(rig.client.cancel(id).await?);
    ensure!(soon("the cancel", runs[0].ctx.cancelled()).await?.reason() == CancelReason::Requested);
    runs[0].dropped().await?;
    let job = rig.reaches(id, Cancelled).await?;
    ensure!(ends(&job) == [RunEnd::Cancelled] && runs[1].ctx.check().is_ok());
    expect(&job, Cancelled, [0, 0, 0])?;
    expect(&rig.job(other).await?, Running, [0, 0, 0])
}

async fn a_cancel_is_not_undone_by_a_stop_and_does_not_undo_a_completion(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue_many([Probe(0), Probe(1)]).await?;
    let worker = rig.worker().hard_stop_timeout(AGES).build()?.start().await?;
    let (stopped, finishing) = (rig.started().await?, rig.started().await?);
    let ids = [stopped.ctx.id(), finishing.ctx.id()];
    ensure!(rig.client.cancel_many(Filter::new()).await?.items().len() == 2);
    ensure!(!rig.client.delete(ids[0]).await?);
    stopped.cooperate();
    finishing.complete();
    ensure!(soon("the stop", worker.stop()).await?.is_clean());
    ensure!(rig.job(ids[0]).await?.state() == Cancelled);
    let completed = rig.job(ids[1]).await?;
    ensure!(completed.state() == Completed && completed.cancel_cause().is_none());
    Ok(())
}

async fn a_failed_job_can_be_retried_and_a_scheduled_one_moved(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().poll_interval(AGES).build()?.start().await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(1).delay(AGES).await?.id();
    ensure!(!rig.client.retry(id).await?);
    ensure!(rig.client.reschedule(id, SystemTime::now() - AGES).await?);
    let run = rig.started().await?;
    run.ctx.save_checkpoint(&5).await?;
    run.fail(anyhow!("no"));
    rig.reaches(id, Failed).await?;

    ensure!(rig.client.retry(id).await?);
    let run = rig.started().await?;
    ensure!(run.ctx.attempt() == 1 && run.ctx.checkpoint() == Some(5));
    run.complete();
    ensure!(ends(&rig.reaches(id, Completed).await?) == [RunEnd::Failed, RunEnd::Completed]);
    ensure!(
        !rig.client.cancel(id).await?
            && rig.client.delete(id).await?
            && !rig.client.delete(id).await?
    );
    Ok(())
}

async fn bulk_changes_take_one_batch_at_a_time(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let jobs = rig.client.enqueue_many((0..25).map(Probe)).queue("bulk").await?;
    rig.enqueue(0).await?;
    let filter = Filter::new().queue("bulk").kind("probe");
    let (mut next, mut cancelled) = (Some(filter.clone().state(Ready).limit(10)), Vec::new());
    while let Some(page) = next {
        let batch = rig.client.cancel_many(page.clone()).await?;
        ensure!(batch.items().len() <= 10);
        next = batch.next().map(|id| page.before(id));
        cancelled.extend(batch.into_items());
    }
    ensure!(cancelled.into_iter().rev().eq(jobs.iter().map(|job| job.id())));

    let range =
        rig.client.list(filter.clone().down_to(jobs[20].id()).before(jobs[23].id())).await?;
    ensure!(range.items().len() == 3 && range.next().is_none());

    ensure!(rig.client.retry_many(filter.clone().limit(5)).await?.ids().len() == 5);
    let moved = rig.client.reschedule_many(filter.clone(), SystemTime::now() + AGES).await?;
    ensure!(moved.items().len() == 5 && rig.count(Scheduled).await? == 5);
    ensure!(rig.client.delete_many(filter.clone().state(Cancelled)).await?.items().len() == 20);
    ensure!(rig.client.list(Filter::new()).await?.items().len() == 6);
    ensure!(matches!(rig.client.list(filter.limit(1001)).await, Err(Error::Invalid(_))));
    Ok(())
}

async fn a_paused_queue_is_not_worked_until_it_is_resumed(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let worker = rig.worker().queue("default", 1).queue("held", 1).poll_interval(AGES);
    let _worker = worker.build()?.start().await?;
    rig.client.pause("held").await?;
    rig.client.enqueue(Probe(1)).queue("held").start_at(SystemTime::now() - AGES).await?;
    rig.enqueue(0).await?;
    ensure!(rig.started().await?.number == 0);

    let queues = rig.client.queues().await?;
    let seen: Vec<_> = queues
        .iter()
        .map(|q| (q.name(), q.is_paused(), q.count(Ready), q.count(Running)))
        .collect();
    ensure!(seen == [("default", false, 0, 1), ("held", true, 1, 0)]);
    ensure!(
        queues[0].oldest_ready_age().is_none() && queues[1].oldest_ready_age() > Some(AGES / 2)
    );
    rig.client.resume("held").await?;
    ensure!(rig.started().await?.number == 1);
    Ok(())
}

async fn a_worker_is_listed_with_its_phase_and_can_be_asked_to_stop(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().version("7.1").soft_stop_timeout(AGES).build()?.start().await?;
    let run = rig.started().await?;
    let listed = rig.client.workers().await?.remove(0);
    ensure!(
        (listed.pid(), listed.version(), listed.phase(), listed.jobs())
            == (std::process::id(), "7.1", Phase::Running, 1)
    );
    ensure!(
        listed.kinds() == ["probe"] && listed.queues() == ["default"] && !listed.host().is_empty()
    );
    ensure!(rig.job(id).await?.worker() == Some(listed.id()));

    ensure!(rig.client.stop_worker(listed.id()).await?);
    until("it to drain", async || Ok(rig.client.workers().await?[0].phase() == Phase::Draining))
        .await?;
    run.complete();
    ensure!(*soon("the stop", worker.stopped()).await?.cause() == StopCause::Remote);
    ensure!(rig.client.workers().await?.is_empty() && !rig.client.stop_worker(listed.id()).await?);
    Ok(())
}

async fn a_jobs_end_and_progress_can_be_followed_from_elsewhere(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker_on(&fixture.store().await?).build()?.start().await?;
    let id = rig.enqueue(0).await?;
    let work = async {
        let run = rig.started().await?;
        run.ctx.save_checkpoint("kept").await?;
        (0..=5000).for_each(|done| run.ctx.report_progress(done, 10_000));
        let progress = async || {
            Ok(rig.job(id).await?.progress().map(|p| (p.done(), p.total())) == Some((5000, 10_000)))
        };
        until("the last report", progress).await?;
        ensure!(rig.job(id).await?.checkpoint().is_some_and(|json| json.contains("kept")));
        run.complete();
        Ok(())
    };
    let output = async { Ok(soon("the output", rig.client.wait_for_output::<Probe>(id)).await??) };
    ensure!(tokio::try_join!(output, work)?.0 == "done");

    let id = rig.client.enqueue(Probe(1)).max_attempts(1).timeout(ms(50)).await?.id();
    let failed = soon("the failure", rig.client.wait_for_output::<Probe>(id)).await?;
    ensure!(
        matches!(&failed, Err(Error::NotCompleted { state: Failed, reason, .. }) if reason.contains("timed out")),
        "{failed:?}"
    );
    ensure!(matches!(rig.client.wait(JobId::generate()).await, Err(Error::NotFound(_))));
    Ok(())
}
