//! The hint that there may be work. It may come for no reason, so these cases first let it go quiet.

use std::time::Duration;

use winddown_core::store::Hint;

use super::support::*;
use crate::link::Link;

cases! {
    an_enqueue_wakes_every_worker_of_the_queue,
    a_sweep_finds_the_queues_that_have_jobs,
    a_scheduled_job_wakes_too,
    a_requeue_or_a_retry_wakes_other_workers,
    a_settled_orphan_wakes_other_workers,
    an_enqueue_just_after_the_join_is_not_missed,
    a_wake_up_is_kept_between_waits,
    odd_queue_names_wake_too,
    empty_exchanges_wake_no_one,
    wake_ups_return_after_the_link_was_cut,
}

async fn an_enqueue_wakes_every_worker_of_the_queue(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    for queue in [QUEUE, OTHER_QUEUE] {
        // New workers, since a store may repeat its hint for the last queue at any later time.
        let (near, far) = (store.worker().await?, sleeper(fixture).await?);
        tokio::try_join!(quieten(&near), quieten(&far))?;
        let batch = ["unworked", queue].map(|queue| job_with(|job| job.queue = queue.into()));
        let (near, far, _) =
            tokio::try_join!(wake_up(near.wait()), wake_up(far.wait()), store.add(batch))?;
        let named = Hint::Queues([queue.to_owned()].into());
        ensure!(near == named && far == named, "the hints for {queue} were {near:?} and {far:?}");
    }
    Ok(())
}

async fn a_sweep_finds_the_queues_that_have_jobs(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let mut queues = Vec::from_iter((0..5000).map(|n| format!("q{n}")));
    queues.push(QUEUE.to_owned());
    let worker = store.worker_with(|info| info.queues = queues).await?;
    let in_queue = |(queue, hours): (&str, u32)| {
        job_with(|job| (job.queue, job.due) = (queue.to_owned(), Due::After(hours * HOUR)))
    };
    let jobs =
        [("q1", 0), ("q20", 5), ("q20", 2), ("q300", 3), ("q300", 0), ("q4999", 0), (QUEUE, 0)];
    let mut jobs = jobs.map(in_queue);
    jobs[5].tenant = "acme".to_owned();
    store.add(jobs).await?;
    let reply = worker
        .send(|exchange| (exchange.wants, exchange.sweep) = (vec![want(QUEUE, 1)], true))
        .await?;
    ensure!(reply.claimed.len() == 1);
    let found = reply.with_jobs.context("the sweep found nothing")?.into_iter();
    let mut found =
        Vec::from_iter(found.map(|(queue, wait)| (queue, wait.as_secs().div_ceil(3600))));
    found.sort();
    found.dedup_by(|later, first| later.0 == first.0);
    assert_eq!(
        found,
        [("q1", 0), ("q20", 2), ("q300", 0), ("q4999", 0)]
            .map(|(queue, hours)| (queue.to_owned(), hours))
    );
    Ok(())
}

async fn a_scheduled_job_wakes_too(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = sleeper(fixture).await?;
    tokio::try_join!(woken(&worker), store.add_one(job_with(|job| job.due = Due::After(HOUR))))?;
    Ok(())
}

async fn a_requeue_or_a_retry_wakes_other_workers(fixture: &Fixture) -> Result<()> {
    let (owner, [first, second]) = Store::open(fixture).await?.busy_worker().await?;
    for end in [requeue(&first), settlement(&second, Next::Schedule(HOUR))] {
        let worker = sleeper(fixture).await?;
        tokio::try_join!(woken(&worker), owner.end([end]))?;
    }
    Ok(())
}

async fn a_settled_orphan_wakes_other_workers(fixture: &Fixture) -> Result<()> {
    let (owner, [_held]) = Store::open(fixture).await?.busy_worker().await?;
    let orphans = owner.leave(1).await?;
    let worker = sleeper(fixture).await?;
    owner.hand_back(&orphans).await?;
    // A worker that is stopping goes at once, and must not take the wake-up with it.
    owner.leave(1).await?;
    drop(owner);
    woken(&worker).await
}

async fn an_enqueue_just_after_the_join_is_not_missed(fixture: &Fixture) -> Result<()> {
    let (store, other) = (Store::open(fixture).await?, Store::open(fixture).await?);
    for _ in 0..5 {
        let worker = store.worker().await?;
        other.add_one(job()).await?;
        woken(&worker).await?;
    }
    Ok(())
}

async fn a_wake_up_is_kept_between_waits(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = sleeper(fixture).await?;
    for pause in [0, 0, 1, 5, 20, 100] {
        store.add_one(job()).await?;
        worker.let_pass(Duration::from_millis(pause)).await?;
        // Waits that are dropped at once must not lose it either.
        let short_waits = async { while !wakes_within(&worker, 0).await {} };
        wake_up(short_waits).await?;
    }
    Ok(())
}

async fn odd_queue_names_wake_too(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let queues = ["a, b: {'c'} \"d\" \\ [*]".to_owned(), "🦀".repeat(32)];
    let other = Store::open(fixture).await?;
    let worker = other.worker_with(|info| info.queues = queues.to_vec()).await?;
    for queue in queues {
        quieten(&worker).await?;
        tokio::try_join!(
            woken_for(&worker, &queue),
            store.add_one(job_with(|job| job.queue = queue.clone()))
        )?;
    }
    Ok(())
}

async fn empty_exchanges_wake_no_one(fixture: &Fixture) -> Result<()> {
    const ROUNDS: usize = 12;
    let (asking, other) = tokio::try_join!(sleeper(fixture), sleeper(fixture))?;
    let mut wake_ups = 0;
    for _ in 0..ROUNDS {
        asking.ask(1).await?;
        let woken = tokio::join!(wakes_within(&asking, 50), wakes_within(&other, 50));
        wake_ups += usize::from(woken.0 || woken.1);
    }
    ensure!(wake_ups < ROUNDS / 2, "{wake_ups} of {ROUNDS} empty exchanges woke a worker");
    Ok(())
}

async fn wake_ups_return_after_the_link_was_cut(fixture: &Fixture) -> Result<()> {
    let (store, link) = (Store::open(fixture).await?, Link::new(fixture).await?);
    let worker = Store(link.store.clone()).worker().await?;
    quieten(&worker).await?;
    link.cut();
    store.add_one(job()).await?;
    link.heal();
    woken(&worker).await?;
    for _ in 0..2 {
        quieten(&worker).await?;
        tokio::try_join!(woken(&worker), store.add_one(job()))?;
    }
    Ok(())
}
