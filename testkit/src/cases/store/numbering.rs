//! An exchange may arrive twice, or after a newer one.

use std::sync::Arc;

use super::support::*;

cases! {
    a_repeat_returns_the_same_jobs_and_claims_no_more,
    a_repeat_that_wants_less_still_returns_every_job,
    a_repeat_of_an_empty_claim_claims_nothing,
    a_repeat_returns_the_first_refusals,
    a_repeat_writes_nothing,
    a_repeat_omits_jobs_that_are_no_longer_held,
    a_late_exchange_claims_nothing,
    a_late_entry_does_not_overtake_a_newer_one,
    numbers_may_skip_and_belong_to_one_worker,
    a_retry_that_races_its_dropped_original_claims_once,
}

async fn a_repeat_returns_the_same_jobs_and_claims_no_more(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [_earlier]) = store.busy_worker().await?;
    store.add([0, 1, 2, 3, 4].map(|priority| job_with(|job| job.priority = priority))).await?;
    let exchange = worker.prepare_claim(3);
    let first = worker.exchange(exchange.clone()).await?;
    worker.let_pass(Default::default()).await?;
    for _ in 0..2 {
        assert_eq!(worker.exchange(exchange.clone()).await?, first);
    }
    assert_eq!(store.sorted_counts().await?, [count(QUEUE, Ready, 2), count(QUEUE, Running, 4)]);
    Ok(())
}

async fn a_repeat_that_wants_less_still_returns_every_job(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add(jobs(3)).await?;
    let worker = store.worker().await?;
    let mut exchange = worker.prepare_claim(3);
    let first = worker.exchange(exchange.clone()).await?;
    assert_eq!(first.claimed.len(), 3);
    for wants in [vec![want(QUEUE, 1)], vec![]] {
        Arc::make_mut(&mut exchange).wants = wants;
        assert_eq!(worker.exchange(exchange.clone()).await?.claimed, first.claimed);
    }
    Ok(())
}

async fn a_repeat_of_an_empty_claim_claims_nothing(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let exchange = worker.prepare_claim(1);
    worker.exchange(exchange.clone()).await?;
    let id = store.add_one(job()).await?;
    assert_eq!(worker.exchange(exchange).await?.claimed, []);
    assert_eq!(store.state(id).await?, Ready);
    Ok(())
}

async fn a_repeat_returns_the_first_refusals(fixture: &Fixture) -> Result<()> {
    let (worker, [good, stale, last]) = Store::open(fixture).await?.busy_worker().await?;
    worker.end([complete(&stale)]).await?;
    let mixed = worker.prepare(|ask| ask.settlements = vec![complete(&good), complete(&stale)]);
    for _ in 0..2 {
        assert_eq!(worker.exchange(mixed.clone()).await?.refusals.stale, [stale.job]);
    }
    let clean = worker.prepare(|exchange| exchange.settlements = vec![complete(&last)]);
    for _ in 0..2 {
        accepted(&worker.exchange(clean.clone()).await?.refusals)?;
    }
    Ok(())
}

async fn a_repeat_writes_nothing(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [claim]) = store.busy_worker().await?;
    let exchange = worker.prepare(|exchange| {
        exchange.settlements = vec![requeue(&claim)];
        exchange.wants = vec![want(QUEUE, 1)];
    });
    let first = worker.exchange(exchange.clone()).await?;
    assert_eq!(worker.exchange(exchange).await?, first);
    assert_eq!(store.state(claim.job).await?, Running);
    worker.end(claims(&first).iter().map(complete)).await
}

async fn a_repeat_omits_jobs_that_are_no_longer_held(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add(jobs(2)).await?;
    let (worker, rescuer) = (store.worker().await?, store.rescuer().await?);
    let exchange = worker.prepare_claim(2);
    let mut held = claims(&worker.exchange(exchange.clone()).await?);
    rescuer.hand_back(&rescuer.rescue_others(1).await?).await?;
    let [taken] = rescuer.take().await?;

    held.retain(|claim| claim.job != taken.job);
    let reply = worker.exchange(exchange).await?;
    assert_eq!((reply.live, claims(&reply)), (false, held));
    Ok(())
}

async fn a_late_exchange_claims_nothing(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add(jobs(3)).await?;
    let worker = store.worker().await?;
    let (late, newer) = (worker.prepare_claim(1), worker.prepare_claim(1));
    let reply = worker.exchange(newer.clone()).await?;
    worker.exchange(late).await?;
    // The late one must not have wound the number back either.
    assert_eq!(worker.exchange(newer).await?, reply);
    assert_eq!(store.sorted_counts().await?, [count(QUEUE, Ready, 2), count(QUEUE, Running, 1)]);
    Ok(())
}

async fn a_late_entry_does_not_overtake_a_newer_one(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [claim, other]) = store.busy_worker().await?;
    let late = worker.prepare(|exchange| {
        exchange.entries = vec![entry(&claim, "1")];
        exchange.settlements = vec![complete(&other)];
    });
    worker.save(entry(&claim, "2")).await?;
    worker.exchange(late).await?;
    assert_eq!(store.read(claim.job).await?.journal, ["2"]);
    assert_eq!(store.state(other.job).await?, Running);
    Ok(())
}

async fn numbers_may_skip_and_belong_to_one_worker(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    // As text, 10 sorts before 9; and the last two do not fit in 32 bits.
    for number in [9, 10, 1 << 40, (1 << 40) + 1] {
        let id = store.add_one(job()).await?;
        let exchange = Exchange::builder().number(number).wants(vec![want(QUEUE, 5)]).build();
        let held = claims(&worker.exchange(Arc::new(exchange)).await?);
        assert_eq!(ids(&held), [id]);
        assert_eq!(held[0].token.exchange, number);
    }
    let (_other, [claim]) = store.busy_worker().await?;
    assert_eq!(claim.token.exchange, 1);
    Ok(())
}

async fn a_retry_that_races_its_dropped_original_claims_once(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let all = store.add(jobs(60)).await?;
    let worker = store.worker().await?;
    let mut held = Vec::new();
    for (round, expected) in (0..).zip(all.chunks(2)) {
        let exchange = worker.prepare(|exchange| {
            exchange.settlements = held.iter().map(complete).collect();
            exchange.wants = vec![want(QUEUE, 2)];
        });
        drop_after(1 << (round % 12), worker.exchange(exchange.clone())).await?;
        let reply = worker.exchange(exchange).await?;
        accepted(&reply.refusals)?;
        held = claims(&reply);
        assert_eq!(ids(&held), expected);
    }
    let counts = [count(QUEUE, Running, 2), count(QUEUE, Completed, 58)];
    assert_eq!(store.sorted_counts().await?, counts);
    Ok(())
}
