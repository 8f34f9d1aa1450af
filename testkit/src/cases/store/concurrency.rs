//! A queue's limit on running jobs holds across the whole fleet.

use std::cell::Cell;

use super::support::*;

cases! {
    workers_share_the_limit_of_that_queue_alone,
    any_settlement_makes_room_in_the_same_exchange,
    a_repeated_or_stale_settlement_makes_no_more_room,
    a_gone_workers_jobs_count_until_they_are_settled,
    a_suspect_counts_against_the_limit,
    a_new_limit_counts_the_jobs_that_are_already_running,
    a_completion_wakes_the_workers_of_a_limited_queue,
    simultaneous_claims_take_exactly_the_limit,
    busy_workers_never_exceed_the_limit,
}

async fn limited(fixture: &Fixture, limit: u32, count: usize) -> Result<Store> {
    let store = Store::open(fixture).await?;
    store.set(QueueSetting::Concurrency(Some(limit))).await?;
    store.add(jobs(count)).await?;
    Ok(store)
}

async fn workers_share_the_limit_of_that_queue_alone(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, 3, 10).await?;
    store.add(many(5, |_| job().queue(OTHER_QUEUE))).await?;
    let (first, second) = (store.worker().await?, store.worker().await?);
    let reply = first.send(|ask| ask.wants = vec![want(OTHER_QUEUE, 9), want(QUEUE, 2)]).await?;
    assert_eq!(reply.claimed.len(), 7);
    assert_eq!(second.claim(9).await?.len(), 1);
    let reply = first.ask(9).await?;
    // A full queue is no reason to ask again at once.
    assert_eq!((reply.claimed, reply.next_due), (vec![], None));
    Ok(())
}

async fn any_settlement_makes_room_in_the_same_exchange(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, 1, 10).await?;
    let worker = store.worker().await?;
    let mut held = worker.claim(9).await?;
    let finish = |state| Next::Finish { state, output: None, keep: HOUR };
    for next in [Next::Requeue, Next::Schedule(HOUR), finish(Completed), finish(Failed)] {
        let end = settlement(&held[0], next);
        let reply =
            worker.send(|ask| (ask.settlements, ask.wants) = (vec![end], vec![want(QUEUE, 9)]));
        held = claims(&reply.await?);
        assert_eq!(held.len(), 1);
    }
    store.must(CANCEL, held[0].job).await?;
    assert_eq!(worker.claim(9).await?, []);
    worker.end([requeue(&held[0])]).await?;
    assert_eq!(worker.claim(9).await?.len(), 1);
    Ok(())
}

async fn a_repeated_or_stale_settlement_makes_no_more_room(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, 2, 10).await?;
    let worker = store.worker().await?;
    let [done, _running] = worker.take().await?;
    let exchange = worker.prepare(|ask| ask.settlements.push(complete(&done)));
    worker.exchange(exchange.clone()).await?;
    worker.exchange(exchange).await?;
    worker.send(|ask| ask.settlements.push(complete(&done))).await?;
    assert_eq!(worker.claim(9).await?.len(), 1);
    Ok(())
}

async fn a_gone_workers_jobs_count_until_they_are_settled(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, 2, 10).await?;
    let (dead, rescuer) = (store.worker().await?, store.rescuer().await?);
    let [_, _] = dead.take().await?;
    let orphans = rescuer.rescue_others(BATCH).await?;
    assert_eq!(rescuer.claim(9).await?, []);
    rescuer.hand_back(&orphans).await?;
    assert_eq!(rescuer.claim(9).await?.len(), 2);
    Ok(())
}

async fn a_suspect_counts_against_the_limit(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, 1, 3).await?;
    let worker = store.worker().await?;
    let [suspect] = worker.take().await?;
    let mut end = requeue(&suspect);
    end.suspect = true;
    worker.end([end]).await?;
    let [other] = worker.take().await?;
    let ask = |ask: &mut Exchange| (ask.wants, ask.take_suspect) = (vec![want(QUEUE, 9)], true);
    assert_eq!(worker.send(ask).await?.claimed, []);
    worker.end([complete(&other)]).await?;
    assert_eq!(ids(&claims(&worker.send(ask).await?)), [suspect.job]);
    Ok(())
}

async fn a_new_limit_counts_the_jobs_that_are_already_running(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [a, b, _]) = store.busy_worker().await?;
    store.add(jobs(10)).await?;
    store.set(QueueSetting::Concurrency(Some(2))).await?;
    assert_eq!(worker.claim(9).await?, []);
    worker.end([complete(&a)]).await?;
    assert_eq!(worker.claim(9).await?, []);
    worker.end([complete(&b)]).await?;
    assert_eq!(worker.claim(9).await?.len(), 1);
    store.set(QueueSetting::Concurrency(Some(5))).await?;
    assert_eq!(worker.claim(9).await?.len(), 3);
    store.set(QueueSetting::Concurrency(None)).await?;
    assert_eq!(worker.claim(4).await?.len(), 4);
    store.set(QueueSetting::Concurrency(Some(10))).await?;
    assert_eq!(worker.claim(9).await?.len(), 1);
    Ok(())
}

async fn a_completion_wakes_the_workers_of_a_limited_queue(fixture: &Fixture) -> Result<()> {
    let store = limited(fixture, 2, 4).await?;
    let owner = store.worker().await?;
    let [completed, orphan] = owner.take().await?;
    let worker = sleeper(fixture).await?;
    wakes(&worker, owner.end([complete(&completed)])).await?;
    owner.leave(1).await?;
    let fail = async { accepted(&owner.settle([finish(&orphan, Failed, HOUR)].into()).await?) };
    wakes(&worker, fail).await
}

async fn simultaneous_claims_take_exactly_the_limit(fixture: &Fixture) -> Result<()> {
    let _store = limited(fixture, 5, 100).await?;
    let workers = fleet(fixture, 4).await?;
    for _ in 0..10 {
        let mut held = try_join_all(workers.iter().map(|worker| worker.claim(3))).await?;
        // A claim may pass over what another has locked, but the room must still be there.
        held[0].extend(workers[0].claim(9).await?);
        assert_eq!(held.concat().len(), 5);
        let ends = workers.iter().zip(&held).map(|(w, held)| w.end(held.iter().map(complete)));
        try_join_all(ends).await?;
    }
    Ok(())
}

async fn busy_workers_never_exceed_the_limit(fixture: &Fixture) -> Result<()> {
    let _store = limited(fixture, 4, 100).await?;
    let running = Cell::new(0);
    let started = |_: &ClaimedJob| {
        running.set(running.get() + 1);
        assert!(running.get() <= 4, "{} jobs are running", running.get());
    };
    work_together(&fleet(fixture, 4).await?, 100, started, |_| running.set(running.get() - 1)).await
}
