//! Links that are narrow or slow, or that fail for the whole fleet at once.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use tokio::time::sleep;
use winddown_core::JobState::{Completed, Running};
use winddown_core::{Client, Context, JobSpec, Worker};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, expect, ms, soon, until};
use crate::link::Link;

cases![
    silence_for_the_whole_fleet_is_no_crash_and_loses_no_result,
    a_worker_on_a_narrow_link_claims_little_at_a_time,
    a_late_retry_of_an_enqueue_does_not_run_a_pruned_job_again,
    a_client_reconnects_even_if_that_takes_longer_than_a_call_may,
    a_busy_client_reconnects_over_a_slow_link,
];

async fn silence_for_the_whole_fleet_is_no_crash_and_loses_no_result(
    fixture: &Fixture,
) -> Result<()> {
    let (rig, lease) = (Rig::new(fixture).await?, ms(12_000));
    let links = try_join_all((0..4).map(|_| Link::new(fixture))).await?;
    let (mut workers, mut runs) = (Vec::new(), Vec::new());
    for link in &links {
        workers
            .push(rig.worker_on(&link.store).concurrency(2).lease(lease).build()?.start().await?);
        rig.client.enqueue_many([Probe(0), Probe(1)]).await?;
        runs.extend(rig.started_many(2).await?);
    }
    // The workers then give up on their dead connections at different moments, up to 4 s apart.
    for link in &links {
        link.silence();
        sleep(ms(1000)).await;
    }
    let (finished, unfinished): (Vec<_>, Vec<_>) =
        runs.into_iter().partition(|run| run.number == 0);
    let finished = Vec::from_iter(finished.into_iter().map(|run| (run.ctx.id(), run.complete()).0));
    sleep(lease - ms(1000)).await;
    for link in &links {
        link.silence_existing();
        link.heal();
    }
    // It has not seen the outage, and every other lease has run out.
    let _newcomer = rig.worker().build()?.start().await?;
    for run in rig.started_many(unfinished.len()).await? {
        ensure!(run.number == 1, "a finished job ran again");
        expect(&rig.job(run.ctx.id()).await?, Running, [0, 1, 0])?;
    }
    for id in finished {
        expect(&rig.reaches(id, Completed).await?, Completed, [1, 0, 0])?;
    }
    Ok(())
}

async fn a_worker_on_a_narrow_link_claims_little_at_a_time(fixture: &Fixture) -> Result<()> {
    let (rig, link) = (Rig::new(fixture).await?, Link::new(fixture).await?);
    let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
    let worker = |client: Client, name: &'static str| {
        let started = started.clone();
        let handler = move |_: String, _: Context| {
            _ = started.send(name);
            std::future::pending::<Result<String>>()
        };
        Worker::builder(client)
            .handle_raw("large", handler)
            .concurrency(100)
            .stop_policy(crate::cases::rig::policy(ms(0)))
            .build()
    };
    let _narrow = worker(Client::from(link.store.clone()), "narrow")?.start().await?;
    link.narrow(400_000);
    let args = format!("\"{}\"", "x".repeat(400_000));
    rig.client.enqueue_many((0..40).map(|_| JobSpec::raw("large", args.clone()))).await?;
    soon("the first job", starts.recv()).await?;
    let running = rig.count(Running).await?;
    ensure!(running < 20, "{running} jobs were claimed before the first had started");
    let _wide = worker(rig.client.clone(), "wide")?.start().await?;
    while soon("the other worker to get work", starts.recv()).await? != Some("wide") {}
    Ok(())
}

async fn a_late_retry_of_an_enqueue_does_not_run_a_pruned_job_again(
    fixture: &Fixture,
) -> Result<()> {
    let (rig, link) = (Rig::new(fixture).await?, Link::new(fixture).await?);
    let client = Client::from(link.store.clone()).with_timeout(AGES);
    client.enqueue(Probe(0)).queue("unworked").await?;
    let _worker = rig.worker().keep_completed(ms(0)).build()?.start().await?;
    link.drop_replies();
    let enqueue = tokio::spawn(client.enqueue(Probe(1)).into_future());
    let run = rig.started().await?;
    let id = run.ctx.id();
    run.complete();
    until("the job to be pruned", async || Ok(rig.client.job(id).await?.is_none())).await?;
    link.cut();
    link.heal();
    ensure!(soon("the enqueue", enqueue).await???.id() == id);
    rig.enqueue(2).await?;
    ensure!(rig.started().await?.number == 2 && rig.client.job(id).await?.is_none());
    Ok(())
}

/// A client that has lost its connections, and whose tries last a second.
async fn cut_off(link: &Link, round_trip: Duration) -> Result<Client> {
    let client = Client::from(link.store.clone());
    client.now().await?;
    link.cut();
    link.heal();
    link.delay(round_trip);
    Ok(client.with_timeout(ms(2000)))
}

async fn a_client_reconnects_even_if_that_takes_longer_than_a_call_may(
    fixture: &Fixture,
) -> Result<()> {
    let link = Link::new(fixture).await?;
    // A try is long enough for two round trips, and not for three.
    let client = cut_off(&link, ms(340)).await?;
    until("an answer", async || Ok(client.now().await.is_ok())).await
}

/// The calls that run out of time must not keep costing the others their new connections.
async fn a_busy_client_reconnects_over_a_slow_link(fixture: &Fixture) -> Result<()> {
    let link = Link::new(fixture).await?;
    let client = &cut_off(&link, ms(220)).await?;
    let in_a_row = &AtomicU32::new(0);
    let caller = |number: u64| async move {
        sleep(ms(170 * number)).await;
        while in_a_row.load(Relaxed) < 50 {
            match client.now().await {
                Ok(_) => _ = in_a_row.fetch_add(1, Relaxed),
                Err(_) => in_a_row.store(0, Relaxed),
            }
        }
    };
    soon("50 answers in a row", join_all((0..12).map(caller))).await.map(drop)
}
