//! Unique jobs.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use winddown_core::JobState::{Cancelled, Completed, Failed, Ready};
use winddown_core::{CancelCause, Job, JobOptions, JobSpec, Unique};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, expect, ms, until};

cases![
    a_duplicate_gives_the_first_jobs_id,
    equal_sets_are_equal_arguments_but_lists_keep_their_order,
    a_key_is_held_through_a_stop_and_a_retry_and_freed_by_any_end,
    a_window_holds_the_key_past_the_jobs_end,
    replacing_debounces_and_never_loses_the_last_job,
    a_replaced_run_that_fails_is_not_tried_again,
    a_corrected_job_is_no_duplicate_of_one_being_cancelled,
];

async fn a_duplicate_gives_the_first_jobs_id(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let by_args =
        |kind, args| rig.client.enqueue(JobSpec::raw(kind, args)).unique(Unique::by_args());
    let first = by_args("a", r#"{"x":1,"y":2}"#).await?;
    let second = by_args("a", r#"{"y":2,"x":1}"#).await?;
    ensure!(!first.is_duplicate() && second.is_duplicate() && second.id() == first.id());
    ensure!(!by_args("b", r#"{"x":1,"y":2}"#).await?.is_duplicate());

    let by_key =
        |key: &str| JobSpec::from(Probe(0)).options(JobOptions::new().unique(Unique::by_key(key)));
    let jobs =
        rig.client.enqueue_many(["a\0b", "a\0c", "a\0b", &"long".repeat(9999)].map(by_key)).await?;
    ensure!(jobs.iter().map(|job| job.is_duplicate()).eq([false, false, true, false]));
    ensure!(jobs[2].id() == jobs[0].id() && rig.count(Ready).await? == 5);
    Ok(())
}

async fn equal_sets_are_equal_arguments_but_lists_keep_their_order(
    fixture: &Fixture,
) -> Result<()> {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Notify {
        groups: Vec<HashSet<u32>>,
    }
    impl Job for Notify {
        const KIND: &'static str = "notify";
        type Output = ();
    }
    let rig = Rig::new(fixture).await?;
    let notify = |sizes: [u32; 2]| Notify { groups: sizes.map(|size| (0..size).collect()).into() };
    let jobs = (0..20).flat_map(|_| [notify([2, 30]), notify([30, 2])]);
    rig.client.enqueue_many(jobs).unique(Unique::by_args()).await?;
    ensure!(rig.count(Ready).await? == 2);
    Ok(())
}

async fn a_key_is_held_through_a_stop_and_a_retry_and_freed_by_any_end(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let enqueue = || rig.client.enqueue(Probe(0)).unique(Unique::by_key("k")).max_attempts(2);
    let fresh = async || {
        let job = enqueue().await?;
        ensure!(!job.is_duplicate(), "the key was not freed");
        Ok(job.id())
    };
    ensure!(rig.client.cancel(fresh().await?).await? && rig.client.delete(fresh().await?).await?);

    let id = fresh().await?;
    let worker = rig.worker().build()?.start().await?;
    rig.started().await?.cooperate();
    worker.stop().await;
    ensure!(enqueue().await?.id() == id);
    let _worker = rig.worker().keep_failed(Duration::ZERO).build()?.start().await?;
    rig.started().await?.fail(anyhow!("once"));
    let last = rig.started().await?;
    ensure!(enqueue().await?.id() == id);
    last.fail(anyhow!("twice"));
    until("the job to be pruned", async || Ok(rig.client.job(id).await?.is_none())).await?;

    let id = fresh().await?;
    rig.started().await?.complete();
    rig.reaches(id, Completed).await?;
    fresh().await.map(drop)
}

async fn a_window_holds_the_key_past_the_jobs_end(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let enqueue = |key, window| {
        rig.client.enqueue(Probe(0)).unique(Unique::by_key(key).within(window)).max_attempts(1)
    };
    let id = enqueue("long", AGES).await?.id();
    let worker = rig.worker().build()?.start().await?;
    rig.started().await?.fail(anyhow!("no"));
    rig.reaches(id, Failed).await?;
    ensure!(enqueue("long", AGES).await?.id() == id);
    worker.stop().await;

    let first = rig.job(enqueue("short", ms(200)).await?.id()).await?;
    until("the window to end", async || {
        let job = enqueue("short", ms(200)).await?;
        let created_at = rig.job(job.id()).await?.created_at();
        ensure!(job.is_duplicate() || created_at >= first.created_at() + ms(200));
        Ok(!job.is_duplicate())
    })
    .await
}

async fn replacing_debounces_and_never_loses_the_last_job(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    let enqueue = |number| rig.client.enqueue(Probe(number)).unique(Unique::by_key("k").replace());
    let first = enqueue(1).delay(AGES).await?;
    let second = enqueue(2).await?;
    ensure!(first.replaced().is_none() && second.replaced() == Some(first.id()));
    let replaced = rig.job(first.id()).await?;
    ensure!(replaced.cancel_cause() == Some(CancelCause::Replaced(second.id())));
    expect(&replaced, Cancelled, [0, 0, 0])?;

    let running = rig.started().await?;
    let third = enqueue(3).await?;
    ensure!(running.number == 2 && !third.is_duplicate() && third.replaced().is_none());
    ensure!(rig.started().await?.number == 3 && running.ctx.check().is_ok());
    Ok(())
}

async fn a_replaced_run_that_fails_is_not_tried_again(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    let enqueue = |number| rig.client.enqueue(Probe(number)).unique(Unique::by_key("k").replace());
    let (old, first) = (enqueue(1).await?.id(), rig.started().await?);
    let new = enqueue(2).await?.id();
    rig.started().await?.complete();
    first.fail(anyhow!("too late"));
    rig.reaches(old, Cancelled).await?;
    let job = rig.job(old).await?;
    ensure!(job.cancel_cause() == Some(CancelCause::Replaced(new)), "{job:?}");
    ensure!(job.last_error() == Some("too late") && !rig.client.retry(old).await?, "{job:?}");
    Ok(())
}

async fn a_corrected_job_is_no_duplicate_of_one_being_cancelled(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().build()?.start().await?;
    let enqueue = |number| rig.client.enqueue(Probe(number)).unique(Unique::by_key("k"));
    let (wrong, _running) = (enqueue(1).await?.id(), rig.started().await?);
    ensure!(rig.client.cancel(wrong).await? && !enqueue(2).await?.is_duplicate());
    ensure!(rig.started().await?.number == 2);
    Ok(())
}
