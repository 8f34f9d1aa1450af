//! Waits: when a run is parked, what that frees, and what a later run finds.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::oneshot;
use winddown_core::JobState::{Completed, Failed, Ready, Scheduled};
use winddown_core::{
    BatchItem, BoxError, Context, Error, Inner, JobOptions, Middleware, RunEnd, Worker, async_trait,
};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, ends, expect, last_error, ms, patient, soon};
use crate::link::Link;

cases![
    a_sleep_frees_its_slot_and_outlasts_the_timeout_and_a_deploy,
    a_sleep_ends_by_the_stores_clock_and_not_sooner,
    a_stop_does_not_wait_for_a_wait,
    a_step_beside_a_wait_keeps_the_slot_until_it_has_finished,
    a_wait_beside_a_step_can_end_in_the_same_run,
    a_cancelled_run_does_not_return_from_its_wait,
    a_wait_that_is_left_unpolled_holds_up_no_other,
    a_step_that_is_left_unpolled_holds_up_no_other_save,
    a_cancelled_run_still_gets_its_finished_steps,
    middleware_cannot_turn_a_wait_into_a_completion,
    a_wait_outlasts_an_outage_with_no_attempt_used,
    waits_that_cannot_be_replayed_are_refused,
    new_code_finds_old_steps_by_name,
    steps_give_attempts_back_even_across_a_stop,
    steps_that_are_done_over_again_give_nothing_back,
];

async fn nap(ctx: Context, time: Duration) -> Result<String> {
    ctx.sleep("nap", time).await?;
    Ok("woke".to_owned())
}

async fn a_sleep_frees_its_slot_and_outlasts_the_timeout_and_a_deploy(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(1).timeout(AGES).await?.id();
    let next = rig.enqueue(1).await?;
    let worker = rig.worker().concurrency(1).build()?.start().await?;
    rig.play(|ctx| nap(ctx, 9 * AGES)).await?;
    rig.started().await?.complete();
    rig.reaches(next, Completed).await?;
    let parked = rig.reaches(id, Scheduled).await?;
    ensure!(parked.due_at() >= parked.created_at() + 9 * AGES, "{parked:?}");
    ensure!(soon("the stop", worker.stop()).await?.is_clean());

    // A run that comes too soon goes back to the same wait, whatever the new code asks for.
    let _worker = rig.worker().build()?.start().await?;
    ensure!(rig.client.reschedule(id, SystemTime::UNIX_EPOCH).await?);
    rig.play(|ctx| nap(ctx, Duration::ZERO)).await?;
    let again = rig.reaches(id, Scheduled).await?;
    ensure!(again.due_at() == parked.due_at() && ends(&again) == [RunEnd::Parked; 2], "{again:?}");
    expect(&again, Scheduled, [0, 0, 0])
}

async fn a_sleep_ends_by_the_stores_clock_and_not_sooner(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let handler = |Probe(millis): Probe, ctx| nap(ctx, ms(millis as u64));
    let _worker = Worker::builder(rig.client.clone()).handle(handler).build()?.start().await?;
    for millis in [0, 5, 300] {
        let job = rig.reaches(rig.enqueue(millis).await?, Completed).await?;
        ensure!(job.finished_at() >= Some(job.created_at() + ms(millis as u64)), "{job:?}");
        expect(&job, Completed, [1, 0, 0])?;
    }
    Ok(())
}

async fn a_stop_does_not_wait_for_a_wait(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().stop_policy(patient(AGES)).build()?.start().await?;
    rig.play(async |ctx| {
        drop(ctx.stopping().await);
        nap(ctx, AGES).await
    })
    .await?;
    let report = soon("the stop", worker.stop()).await?;
    ensure!(report.is_clean() && report.to_string().contains("1 parked"), "{report}");
    expect(&rig.job(id).await?, Scheduled, [0, 0, 0])
}

async fn a_step_beside_a_wait_keeps_the_slot_until_it_has_finished(
    fixture: &Fixture,
) -> Result<()> {
    struct Guard(Arc<AtomicBool>);
    impl Drop for Guard {
        fn drop(&mut self) {
            // A worker that gave the job up first would be found out in this time.
            std::thread::sleep(ms(100));
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    let dropped = Arc::new(AtomicBool::new(false));
    let guard = Guard(Arc::clone(&dropped));
    rig.play(async move |ctx| {
        let _guard = guard;
        let slow = ctx.step("slow", async {
            tokio::time::sleep(ms(600)).await;
            anyhow::Ok(1)
        });
        tokio::try_join!(slow, ctx.sleep("nap", AGES))?;
        bail!("the sleep has ended")
    })
    .await?;
    let job = rig.reaches(id, Scheduled).await?;
    ensure!(dropped.load(Ordering::SeqCst) && job.steps().eq([("slow", "1")]), "{job:?}");
    expect(&job, Scheduled, [0, 0, 0])
}

async fn a_wait_beside_a_step_can_end_in_the_same_run(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    let (slept, has_slept) = oneshot::channel::<()>();
    rig.play(async move |ctx| {
        let waits = async {
            ctx.sleep("nap", ms(50)).await?;
            drop(slept);
            ctx.receive::<String>("abort", AGES).await
        };
        tokio::select! {
            never = ctx.step("endless", pending::<Result<String>>()) => Ok(never?),
            why = waits => Ok(why?.unwrap_or_default()),
        }
    })
    .await?;
    drop(soon("the sleep", has_slept).await?);
    rig.client.send(id, "abort", "enough").await?;
    let job = rig.reaches(id, Completed).await?;
    ensure!(job.output_of::<Probe>()? == "enough" && ends(&job) == [RunEnd::Completed], "{job:?}");
    Ok(())
}

async fn a_cancelled_run_does_not_return_from_its_wait(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().hard_stop_timeout(AGES).build()?.start().await?;
    rig.play(async |ctx| {
        drop(ctx.cancelled().await);
        Ok(ctx.child("ship", Probe(1)).await.unwrap_or("refunded".to_owned()))
    })
    .await?;
    soon("the stop", worker.stop()).await?;
    ensure!(rig.client.counts().await?.unfinished() == 1);
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn a_wait_that_is_left_unpolled_holds_up_no_other(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    let handler = async |ctx: Context| {
        let mut deadline = std::pin::pin!(ctx.sleep("deadline", AGES));
        ensure!((&mut deadline).now_or_never().is_none());
        ctx.step("first", async { anyhow::Ok(()) }).await?;
        Ok(ctx.receive("word", AGES).await?.unwrap_or_default())
    };
    rig.play(handler).await?;
    rig.reaches(id, Scheduled).await?;
    rig.client.send(id, "word", "hello").await?;
    rig.play(handler).await?;
    ensure!(rig.reaches(id, Completed).await?.output_of::<Probe>()? == "hello");
    Ok(())
}

async fn a_step_that_is_left_unpolled_holds_up_no_other_save(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    let handler = async |ctx: Context| {
        let part = async |n: u32| ctx.step(&n.to_string(), async { anyhow::Ok(n) }).await;
        let (mut parts, mut sum) = (stream::iter(1..=20).map(part).buffered(8), 0);
        while let Some(part) = parts.next().await {
            sum += part?;
            ctx.save_checkpoint(&sum).await?;
        }
        Ok(sum.to_string())
    };
    rig.play(handler).await?;
    ensure!(rig.reaches(id, Completed).await?.output_of::<Probe>()? == "210");
    Ok(())
}

async fn a_cancelled_run_still_gets_its_finished_steps(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let policy = patient(Duration::ZERO).with_hard_stop_timeout(AGES);
    let worker = rig.worker().stop_policy(policy).build()?.start().await?;
    let charge = async |ctx: &Context, receipt: &str| {
        ctx.step("charge", async { anyhow::Ok(receipt.to_owned()) }).await
    };
    rig.play(async move |ctx| {
        ctx.sleep("nap", Duration::ZERO).await?;
        charge(&ctx, "first").await?;
        bail!("it went wrong")
    })
    .await?;
    rig.play(async move |ctx| {
        _ = ctx.cancelled().await;
        Ok(charge(&ctx, "second").await?)
    })
    .await?;
    soon("the stop", worker.stop()).await?;
    ensure!(rig.reaches(id, Completed).await?.output_of::<Probe>()? == "first");
    Ok(())
}

async fn middleware_cannot_turn_a_wait_into_a_completion(fixture: &Fixture) -> Result<()> {
    struct Forgiving;
    #[async_trait]
    impl Middleware for Forgiving {
        async fn around_run(&self, _: &Context, inner: Inner<'_>) -> Result<(), BoxError> {
            inner.await.or(Ok(()))
        }
    }
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker =
        rig.worker_for(rig.client.clone().with_middleware(Forgiving)).build()?.start().await?;
    rig.play(|ctx| nap(ctx, AGES)).await?;
    expect(&rig.reaches(id, Scheduled).await?, Scheduled, [0, 0, 0])
}

async fn a_wait_outlasts_an_outage_with_no_attempt_used(fixture: &Fixture) -> Result<()> {
    let (rig, link) = (Rig::new(fixture).await?, Link::new(fixture).await?);
    let id = rig.client.enqueue(Probe(0)).max_attempts(1).await?.id();
    rig.client.send(id, "word", "hello").await?;
    let client = winddown_core::Client::from(link.store.clone()).with_timeout(ms(3000));
    let _worker = rig.worker_for(client).lease(AGES).build()?.start().await?;
    let run = rig.started().await?;
    link.cut();
    let ctx = run.ctx.clone();
    run.then(async move { Ok(ctx.receive("word", AGES).await?.unwrap_or_default()) });
    // Longer than the client tries by itself.
    tokio::time::sleep(ms(3500)).await;
    link.heal();
    let job = rig.reaches(id, Completed).await?;
    ensure!(job.output_of::<Probe>()? == "hello");
    expect(&job, Completed, [1, 0, 0])
}

async fn waits_that_cannot_be_replayed_are_refused(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let refused = |result: winddown_core::Result<()>, cause: &str| {
        ensure!(matches!(&result, Err(Error::Invalid(text)) if text.contains(cause)), "{result:?}");
        Ok(())
    };
    let worker = rig.worker().build()?.start().await?;
    rig.client.enqueue(Probe(0)).options(JobOptions::new().at_most_once()).await?;
    let once = rig.started().await?.ctx;
    refused(once.sleep("nap", AGES).await, "at most once")?;
    refused(once.receive::<()>("word", AGES).await.map(drop), "at most once")?;
    refused(once.child("child", Probe(1)).await.map(drop), "at most once")?;

    let id = rig.enqueue(2).await?;
    let ctx = rig.started().await?.ctx;
    ensure!(ctx.id() == id);
    let inside = async { refused(ctx.sleep("inner", AGES).await, "inside a step") };
    ctx.step("outer", inside).await?;
    refused(ctx.sleep("outer", AGES).await, "already passed")?;
    refused(ctx.receive_any("none", &[], AGES).await.map(drop), "names no message")?;
    soon("the stop", worker.stop()).await?;

    let batch = async |items: Vec<BatchItem<Probe>>| {
        items[0].complete(format!("{:?}", items[0].ctx.sleep("nap", AGES).await));
        anyhow::Ok(())
    };
    let worker = Worker::builder(rig.client.clone()).handle_batch(1, Duration::ZERO, batch);
    let _worker = worker.build()?.start().await?;
    ensure!(rig.reaches(id, Completed).await?.output_of::<Probe>()?.contains("in batches"));
    Ok(())
}

async fn new_code_finds_old_steps_by_name(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(9).await?.id();
    let _worker = rig.worker().build()?.start().await?;
    rig.play(async |ctx| {
        ctx.step("charge", async { anyhow::Ok(7) }).await?;
        ctx.sleep("dropped later", Duration::ZERO).await?;
        Ok(ctx.receive("word", AGES).await?.unwrap_or_default())
    })
    .await?;
    rig.reaches(id, Scheduled).await?;
    rig.client.send(id, "word", "hello").await?;

    let charge = || async { anyhow::Ok("again".to_owned()) };
    rig.play(async move |ctx| Ok(ctx.step("charge", charge()).await?)).await?;
    let run = rig.started().await?;
    ensure!(last_error(&rig.job(id).await?).contains("no longer decodes"));
    let ctx = run.ctx.clone();
    run.then(async move {
        ensure!(matches!(ctx.step("dropped later", charge()).await, Err(Error::Invalid(_))));
        let added = ctx.step("added", async { anyhow::Ok(1) }).await?;
        let word: Option<String> = ctx.receive("word", AGES).await?;
        Ok(format!("{added} {word:?} {}", ctx.step("charge", async { anyhow::Ok(0) }).await?))
    });
    ensure!(rig.reaches(id, Completed).await?.output_of::<Probe>()? == r#"1 Some("hello") 7"#);
    Ok(())
}

async fn steps_give_attempts_back_even_across_a_stop(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(2).await?.id();
    let worker = rig.worker().build()?.start().await?;
    rig.play(async |_| bail!("once")).await?;
    let ctx = rig.started().await?.ctx;
    ensure!((ctx.attempt(), ctx.max_attempts()) == (2, 2));
    ctx.step("one", async { anyhow::Ok(()) }).await?;
    ensure!((ctx.attempt(), ctx.max_attempts()) == (2, 3));
    soon("the stop", worker.stop()).await?;

    let _worker = rig.worker().build()?.start().await?;
    for _ in 0..2 {
        rig.play(async |_| bail!("again")).await?;
    }
    expect(&rig.reaches(id, Failed).await?, Failed, [3, 1, 0])
}

async fn steps_that_are_done_over_again_give_nothing_back(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(3).await?.id();
    let handler = async |_: Probe, ctx: Context| -> Result<String> {
        ctx.discard_checkpoint().await?;
        ctx.step("download", async { anyhow::Ok(()) }).await?;
        bail!("the file is bad")
    };
    let _worker = Worker::builder(rig.client.clone()).handle(handler).build()?.start().await?;
    expect(&rig.reaches(id, Failed).await?, Failed, [3, 0, 0])
}
