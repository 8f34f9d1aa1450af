//! A job that is too late does not start, and one that is debounced does not wait for ever.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use winddown_core::JobState::{Cancelled, Completed, Running};
use winddown_core::{CancelCause, Error, JobOptions, JobSpec, Snooze, Timing, Unique};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, STALL, expect, ms, until};
use crate::link::Link;

cases![
    a_job_that_is_too_late_is_cancelled_and_never_starts,
    a_job_that_becomes_late_while_its_claim_is_on_the_way_does_not_start,
    a_run_may_finish_late_but_none_follows_it,
    a_periodic_jobs_time_to_start_by_counts_from_its_tick,
    a_steady_stream_of_replacements_runs_at_its_longest_wait,
    times_that_cannot_work_are_refused,
];

async fn a_job_that_is_too_late_is_cancelled_and_never_starts(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    rig.client.pause("paused").await?;
    let late = || JobSpec::from(Probe(0)).start_by(SystemTime::UNIX_EPOCH);
    let once = late().options(JobOptions::new().at_most_once());
    // The worker claims the first two at once, unless it has just cancelled them.
    for job in rig.client.enqueue_many([late(), once, late().queue("paused")]).await? {
        let job = rig.reaches(job.id(), Cancelled).await?;
        expect(&job, Cancelled, [0, 0, 0])?;
        ensure!(job.cancel_cause() == Some(CancelCause::TooLate) && job.history().is_empty());
        ensure!(rig.client.why(job.id()).await?[0].to_string().contains("time to start by"));
        ensure!(!rig.client.retry(job.id()).await?);
    }
    ensure!(!rig.more_started().await);
    Ok(())
}

async fn a_job_that_becomes_late_while_its_claim_is_on_the_way_does_not_start(
    fixture: &Fixture,
) -> Result<()> {
    let (rig, link) = (Rig::new(fixture).await?, Link::new(fixture).await?);
    rig.enqueue(0).await?;
    let _worker = rig.worker_on(&link.store).concurrency(1).lease(AGES).build()?.start().await?;
    let run = rig.started().await?;
    link.delay(ms(700));
    let id = rig.client.enqueue(Probe(1)).start_within(2 * STALL).await?.id();
    run.complete();
    let by = rig.reaches(id, Running).await?.start_by();
    link.cut();
    until("the time to pass", async || Ok(Some(rig.client.now().await?) >= by)).await?;
    // A stall of the machine may have let the reply through before the cut.
    let in_time = rig.more_started().await;
    link.heal();
    if !in_time {
        expect(&rig.reaches(id, Cancelled).await?, Cancelled, [0, 0, 0])?;
    }
    Ok(())
}

async fn a_run_may_finish_late_but_none_follows_it(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    let jobs = rig.client.enqueue_many((0..3).map(Probe)).start_within(STALL).await?;
    let runs = rig.started_many(3).await?;
    let by = rig.job(jobs[2].id()).await?.start_by();
    until("the time to pass", async || Ok(Some(rig.client.now().await?) >= by)).await?;
    for run in runs {
        match run.number {
            0 => run.complete(),
            1 => run.fail(Snooze::new(Duration::ZERO)),
            _ => run.fail(anyhow::anyhow!("no luck")),
        }
    }
    rig.reaches(jobs[0].id(), Completed).await?;
    expect(&rig.reaches(jobs[1].id(), Cancelled).await?, Cancelled, [0, 0, 0])?;
    expect(&rig.reaches(jobs[2].id(), Cancelled).await?, Cancelled, [1, 0, 0])?;
    ensure!(!rig.more_started().await);
    Ok(())
}

async fn a_periodic_jobs_time_to_start_by_counts_from_its_tick(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let job = JobSpec::from(Probe(0)).start_within(AGES);
    rig.client.schedule("ticks", Timing::every(ms(100)), job).await?;
    let _worker = rig.worker().build()?.start().await?;
    let run = rig.started().await?;
    ensure!(rig.job(run.ctx.id()).await?.start_by() == run.ctx.tick().map(|tick| tick + AGES));
    Ok(())
}

async fn a_steady_stream_of_replacements_runs_at_its_longest_wait(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    let (unique, began) =
        (Unique::by_key("doc").replace().max_wait(ms(300)), rig.client.now().await?);
    until("one to start", async || {
        rig.client.enqueue(Probe(0)).unique(unique.clone()).delay(AGES).await?;
        Ok(rig.more_started().await)
    })
    .await?;
    ensure!(rig.client.now().await? >= began + ms(300));
    Ok(())
}

async fn times_that_cannot_work_are_refused(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (new, now) = (JobOptions::new, SystemTime::now());
    let bad = [
        new().start_within(Duration::ZERO),
        new().start_within(Duration::MAX),
        new().start_by(now + AGES * 1_000_000_000),
        new().delay(AGES).start_within(AGES),
        new().start_at(now).start_by(now),
        new().unique(Unique::by_args().max_wait(AGES)),
        new().unique(Unique::by_args().replace().max_wait(Duration::ZERO)),
    ];
    for options in bad {
        let result = rig.client.enqueue(Probe(0)).options(options.clone()).await;
        ensure!(matches!(result, Err(Error::Invalid(_))), "{options:?} gave {result:?}");
    }
    let fixed =
        rig.client.schedule("a", Timing::every(AGES), JobSpec::from(Probe(0)).start_by(now + AGES));
    ensure!(matches!(fixed.await, Err(Error::Invalid(_))));
    ensure!(
        rig.client.counts().await?.unfinished() == 0 && rig.client.schedules().await?.is_empty()
    );
    Ok(())
}
