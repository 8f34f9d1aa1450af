//! A queue's rate holds across the whole fleet, in any span of time.

use std::cell::RefCell;
use std::time::Duration;

use super::support::*;

cases! {
    workers_share_the_rate_of_that_queue_alone,
    every_claim_counts_however_its_run_ends,
    only_jobs_that_are_claimed_count,
    the_count_starts_afresh_only_when_the_rate_changes,
    next_due_is_when_the_rate_allows_another_claim,
    the_whole_allowance_returns_after_a_period_and_no_more,
    a_rate_above_one_batch_is_exact,
    simultaneous_claims_take_exactly_the_allowance,
    no_span_holds_too_many_claims_of_busy_workers,
}

fn rate(jobs: u32, period: Duration) -> QueueSetting {
    QueueSetting::Rate(Some(Rate::new(jobs, period)))
}

async fn limited(fixture: &Fixture, setting: QueueSetting, count: usize) -> Result<Store> {
    let store = Store::open(fixture).await?;
    store.set(setting).await?;
    store.add(jobs(count)).await?;
    Ok(store)
}

async fn workers_share_the_rate_of_that_queue_alone(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, rate(3, HOUR), 10).await?;
    store.add(many(5, |_| job().queue(OTHER_QUEUE))).await?;
    let (first, second) = (store.worker().await?, store.worker().await?);
    let reply = first.send(|ask| ask.wants = vec![want(OTHER_QUEUE, 9), want(QUEUE, 2)]).await?;
    assert_eq!(reply.claimed.len(), 7);
    assert_eq!(second.claim(9).await?.len(), 1);
    assert_eq!(first.claim(9).await?, []);
    Ok(())
}

async fn every_claim_counts_however_its_run_ends(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, rate(3, HOUR), 10).await?;
    let worker = store.worker().await?;
    let [completed, requeued] = worker.take().await?;
    let mut suspect = requeue(&requeued);
    suspect.suspect = true;
    worker.end([finish(&completed, Completed, Duration::ZERO), suspect]).await?;
    worker.prune_all().await?;
    let reply = worker.send(|ask| (ask.wants, ask.take_suspect) = (vec![want(QUEUE, 9)], true));
    assert_eq!(ids(&claims(&reply.await?)), [requeued.job]);
    assert_eq!(worker.claim(9).await?, []);
    Ok(())
}

async fn only_jobs_that_are_claimed_count(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, rate(5, HOUR), 1).await?;
    let worker = store.worker().await?;
    let exchange = worker.prepare_claim(9);
    worker.exchange(exchange.clone()).await?;
    worker.exchange(exchange).await?;
    let reply = worker.ask(9).await?;
    assert_eq!((reply.claimed, reply.next_due), (vec![], None));
    store.add(jobs(9)).await?;
    store.set(QueueSetting::Concurrency(Some(2))).await?;
    assert_eq!(worker.claim(9).await?.len(), 1);
    store.set(QueueSetting::Concurrency(None)).await?;
    assert_eq!(worker.claim(9).await?.len(), 3);
    Ok(())
}

async fn the_count_starts_afresh_only_when_the_rate_changes(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, rate(2, HOUR), 30).await?;
    let worker = store.worker().await?;
    let [_, _] = worker.take().await?;
    store.set(QueueSetting::Paused(true)).await?;
    for (setting, allowed) in [
        (QueueSetting::Paused(false), 0),
        (rate(2, HOUR), 0),
        (rate(3, HOUR), 3),
        (rate(3, 2 * HOUR), 3),
        (QueueSetting::Rate(None), 9),
        (rate(3, 2 * HOUR), 3),
    ] {
        store.set(setting.clone()).await?;
        assert_eq!(worker.claim(9).await?.len(), allowed, "after {setting:?}");
    }
    Ok(())
}

async fn next_due_is_when_the_rate_allows_another_claim(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, rate(2, 2 * HOUR), 5).await?;
    let worker = store.worker().await?;
    store.add_one(job().due(Due::After(3 * HOUR))).await?;
    let [first] = worker.take().await?;
    let reopens = first.claimed_at + millis(2 * HOUR);
    worker.let_pass(ms(50)).await?;
    for claimed in [1, 0] {
        let start = store.now().await?;
        let reply = worker.ask(9).await?;
        assert_eq!(reply.claimed.len(), claimed);
        let span = reopens - store.now().await? - 1..=reopens - start + 1;
        let delay = reply.next_due.map(millis);
        assert!(delay.is_some_and(|delay| span.contains(&delay)), "{delay:?} is not in {span:?}");
    }
    store.add_one(job().later()).await?;
    let delay = worker.ask(9).await?.next_due;
    assert!(delay.is_some_and(|delay| delay <= HOUR), "{delay:?} hides a scheduled job");
    Ok(())
}

async fn the_whole_allowance_returns_after_a_period_and_no_more(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, rate(3, ms(30)), 20).await?;
    let worker = store.worker().await?;
    for periods in [0, 1, 3] {
        worker.let_pass(periods * ms(30)).await?;
        assert_eq!(worker.claim(9).await?.len(), 3);
    }
    Ok(())
}

async fn a_rate_above_one_batch_is_exact(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, rate(1100, HOUR), 1200).await?;
    let worker = store.worker().await?;
    for expected in [BATCH, 100, 0] {
        assert_eq!(worker.claim(BATCH).await?.len(), expected);
    }
    Ok(())
}

async fn simultaneous_claims_take_exactly_the_allowance(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, rate(1, HOUR), 100).await?;
    let workers = fleet(fixture, 4).await?;
    for allowed in 2..10 {
        store.set(rate(allowed, HOUR)).await?;
        let held = try_join_all(workers.iter().map(|worker| worker.claim(3))).await?;
        // A claim may pass over what another has locked, but the allowance must still be there.
        assert_eq!(held.concat().len() + workers[0].claim(9).await?.len(), allowed as usize);
    }
    Ok(())
}

async fn no_span_holds_too_many_claims_of_busy_workers(fixture: &Fixture) -> Result<()> {
    let _store = limited(fixture, rate(7, ms(60)), 60).await?;
    let times = RefCell::new(Vec::new());
    let started = |job: &ClaimedJob| times.borrow_mut().push(job.claim.claimed_at);
    work_together(&fleet(fixture, 3).await?, 60, started, |_| {}).await?;
    for span in sorted(times.into_inner()).windows(8) {
        ensure!(span[7] - span[0] >= 60, "8 claims within 60 ms: {span:?}");
    }
    Ok(())
}
