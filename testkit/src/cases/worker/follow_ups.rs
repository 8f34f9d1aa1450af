//! The job that follows one which has failed or been cancelled.

use std::future::ready;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};
use winddown_core::JobState::{Completed, Failed, Ready};
use winddown_core::{
    Context, Error, Filter, Job, JobId, JobOptions, JobRecord, Permanent, Timing, Worker,
};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, SHORT_LEASE, soon, until};
use crate::link::Link;

cases![
    it_reads_the_steps_of_a_job_that_failed_or_was_cancelled_or_deleted,
    a_crash_limit_sets_it_off,
    a_stop_or_a_completion_does_not,
    each_tick_has_its_own,
    one_that_could_be_kept_waiting_is_refused,
];

#[derive(Serialize, Deserialize)]
enum Refund {
    Plain,
    Keyed,
    Delayed,
    OfAnotherTenant,
    FollowedUp,
}

impl Job for Refund {
    const KIND: &'static str = "refund";
    type Output = (JobId, String, Option<u32>);

    fn own_options(&self) -> JobOptions {
        let options = JobOptions::new().queue("refunds");
        match self {
            Self::Plain => options,
            Self::Keyed => options.key("account", 1),
            Self::Delayed => options.delay(AGES),
            Self::OfAnotherTenant => options.tenant("other"),
            Self::FollowedUp => options.on_failure(Self::Plain),
        }
    }
}

async fn refund(_: Refund, ctx: Context) -> Result<(JobId, String, Option<u32>)> {
    let failure = ctx.failure().await?.context("it is no follow-up")?;
    Ok((failure.id(), failure.reason().to_owned(), failure.step("charge")?))
}

async fn refunds(rig: &Rig) -> Result<Vec<JobRecord>> {
    Ok(rig.client.list(Filter::new().kind(Refund::KIND)).await?.into_items())
}

/// Runs the one follow-up that there must be, and removes it.
async fn refunded(rig: &Rig) -> Result<(JobId, String, Option<u32>)> {
    let [job] = &refunds(rig).await?[..] else { anyhow::bail!("there is no single follow-up") };
    ensure!(job.state() == Ready && job.tenant() == Some("acme"), "{job:?}");
    let worker = Worker::builder(rig.client.clone()).handle(refund).queue("refunds", 1);
    let worker = worker.build()?.start().await?;
    let output = soon("the refund", rig.client.wait_for_output::<Refund>(job.id())).await??;
    worker.stop().await;
    ensure!(rig.client.delete(job.id()).await?);
    Ok(output)
}

async fn enqueue(rig: &Rig, options: JobOptions) -> Result<JobId> {
    let job = rig.client.enqueue(Probe(0)).tenant("acme").on_failure(Refund::Plain);
    Ok(job.options(options).await?.id())
}

async fn it_reads_the_steps_of_a_job_that_failed_or_was_cancelled_or_deleted(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    for reason in ["failed permanently: no stock", "cancelled on request", "it was deleted"] {
        let id = enqueue(&rig, JobOptions::new()).await?;
        rig.play(async move |ctx| {
            ensure!(ctx.failure().await?.is_none());
            ctx.step("charge", ready(anyhow::Ok(7))).await?;
            ensure!(!reason.contains("stock"), Permanent::new("no stock"));
            Ok(format!("{:?}", ctx.sleep("nap", AGES).await))
        })
        .await?;
        until("the run to end", async || Ok(!rig.job(id).await?.history().is_empty())).await?;
        if reason.contains("request") {
            rig.client.cancel(id).await?;
        }
        ensure!(rig.client.delete(id).await?);
        let found = refunded(&rig).await?;
        ensure!(found == (id, reason.to_owned(), Some(7)), "{found:?}");
    }
    Ok(())
}

async fn a_crash_limit_sets_it_off(fixture: &Fixture) -> Result<()> {
    let (rig, link) = (Rig::new(fixture).await?, Link::new(fixture).await?);
    let id = enqueue(&rig, JobOptions::new().max_crashes(1)).await?;
    let _dying = rig.worker_on(&link.store).lease(SHORT_LEASE).build()?.start().await?;
    let run = rig.started().await?;
    run.ctx.step("charge", ready(anyhow::Ok(7))).await?;
    link.silence();
    let _rescuer = rig.worker().lease(SHORT_LEASE).build()?.start().await?;
    rig.reaches(id, Failed).await?;
    let (job, reason, charge) = refunded(&rig).await?;
    ensure!((job, charge) == (id, Some(7)) && reason.contains("crash limit"), "{reason}");
    link.heal();
    Ok(())
}

async fn a_stop_or_a_completion_does_not(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = enqueue(&rig, JobOptions::new().max_attempts(1)).await?;
    let worker = rig.worker().build()?.start().await?;
    rig.started().await?.cooperate();
    soon("the stop", worker.stop()).await?;
    let _worker = rig.worker().build()?.start().await?;
    rig.started().await?.complete();
    ensure!(rig.reaches(id, Completed).await?.follow_up() == Some(Refund::KIND));
    ensure!(refunds(&rig).await?.is_empty());
    Ok(())
}

async fn each_tick_has_its_own(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let job = winddown_core::JobSpec::from(Probe(0)).on_failure(Refund::Plain);
    rig.client.schedule("often", Timing::every(Duration::from_millis(100)), job).await?;
    let _worker = rig.worker().concurrency(1).build()?.start().await?;
    for _ in 0..2 {
        let run = rig.started().await?;
        let id = run.ctx.id();
        ensure!(run.ctx.tick() > Some(SystemTime::UNIX_EPOCH));
        run.fail(Permanent::new("no"));
        rig.reaches(id, Failed).await?;
    }
    ensure!(refunds(&rig).await?.len() == 2);
    Ok(())
}

async fn one_that_could_be_kept_waiting_is_refused(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    for follow_up in [Refund::Keyed, Refund::Delayed, Refund::OfAnotherTenant, Refund::FollowedUp] {
        let result = rig.client.enqueue(Probe(0)).on_failure(follow_up).await;
        ensure!(
            matches!(&result, Err(Error::Invalid(text)) if text.contains("follow-up")),
            "{result:?}"
        );
    }
    ensure!(rig.client.counts().await?.unfinished() == 0);
    Ok(())
}
