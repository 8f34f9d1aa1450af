//! A unique key has one holder at a time, and is free again when it should be.

use std::sync::Arc;
use std::time::Duration;

use super::support::*;

cases! {
    a_second_job_is_left_out_for_the_holder,
    the_key_is_held_in_every_state_that_is_not_final,
    every_way_of_ending_frees_the_key,
    a_cancel_by_a_parent_frees_the_key,
    removing_a_former_holder_leaves_the_key_to_the_new_one,
    a_window_holds_the_key_whatever_becomes_of_the_job,
    the_key_is_free_once_its_window_has_passed,
    a_job_that_is_left_out_does_not_extend_the_window,
    passed_windows_are_pruned_in_batches,
    one_batch_is_admitted_in_order,
    a_repeat_does_not_collide_with_itself,
    a_repeat_of_a_final_job_does_not_take_the_key_back,
    a_job_that_is_left_out_takes_no_place_under_its_key,
    concurrent_enqueuers_agree_on_one_holder,
    an_enqueue_that_races_the_holders_end_is_stored_or_told,
}

async fn a_second_job_is_left_out_for_the_holder(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [holder, _] = store.admit([job().unique(1), job().unique(2)]).await?;
    let before = store.read(holder).await?;
    let second = job().unique(1).queue(OTHER_QUEUE).with(|job| job.kind = "other".into());
    assert_eq!(store.meets(&second).await?, Some(holder));
    assert_eq!(store.job(second.id).await?, None);
    assert_eq!(store.read(holder).await?, before);
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 2)]);
    Ok(())
}

async fn the_key_is_held_in_every_state_that_is_not_final(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [parent] = store.admit([job()]).await?;
    let [holder] = store.admit([job().unique(1).after(&[parent])]).await?;
    let is_held = async |state| {
        assert_eq!(store.state(holder).await?, state);
        assert_eq!(store.meets(&job().unique(1)).await?, Some(holder), "while {state}");
        anyhow::Ok(())
    };
    is_held(Waiting).await?;
    worker.end(worker.claim(1).await?.iter().map(complete)).await?;
    is_held(Ready).await?;
    let [held] = worker.take().await?;
    is_held(Running).await?;
    worker.end([requeue(&held)]).await?;
    is_held(Ready).await?;
    let [held] = worker.take().await?;
    worker.end([settlement(&held, Next::Schedule(HOUR))]).await?;
    is_held(Scheduled).await
}

async fn every_way_of_ending_frees_the_key(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for ending in Ending::ALL {
        let holder = job().unique(1).queue(LAST_QUEUE);
        assert_eq!(store.meets(&holder).await?, None, "before {ending:?}");
        ending.end(&store, &worker, &holder, HOUR).await?;
    }
    assert_eq!(store.meets(&job().unique(1)).await?, None);
    Ok(())
}

async fn a_cancel_by_a_parent_frees_the_key(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [parent] = store.admit([job()]).await?;
    store.admit([job().unique(1).after(&[parent])]).await?;
    store.must(CANCEL, parent).await?;
    // This one is cancelled as it is enqueued.
    store.admit([job().unique(1).after(&[parent])]).await?;
    store.admit([job().unique(1)]).await.map(drop)
}

async fn removing_a_former_holder_leaves_the_key_to_the_new_one(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [pruned, deleted] = store.admit([job().unique(1), job().unique(2)]).await?;
    store.must(Action::Cancel { keep: Duration::ZERO }, pruned).await?;
    store.must(CANCEL, deleted).await?;
    let holders = store.admit([job().unique(1), job().unique(2)]).await?;
    worker.prune_all().await?;
    store.must(Action::Delete, deleted).await?;
    assert_eq!(store.job(pruned).await?, None);
    assert_eq!(store.meets(&job().unique(1)).await?, Some(holders[0]));
    assert_eq!(store.meets(&job().unique(2)).await?, Some(holders[1]));
    Ok(())
}

async fn a_window_holds_the_key_whatever_becomes_of_the_job(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let endings = Ending::ALL.into_iter().filter(|ending| *ending != Ending::Replace);
    for (number, ending) in endings.enumerate() {
        let holder = job().unique(number).window(HOUR).queue(LAST_QUEUE);
        assert_eq!(store.meets(&holder).await?, None);
        ending.end(&store, &worker, &holder, Duration::ZERO).await?;
        let second = job().unique(number);
        assert_eq!(store.meets(&second).await?, Some(holder.id), "after {ending:?}");
        worker.prune_all().await?;
        assert_eq!(store.job(holder.id).await?, None);
        assert_eq!(store.meets(&second).await?, Some(holder.id), "pruned after {ending:?}");
    }
    Ok(())
}

async fn the_key_is_free_once_its_window_has_passed(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [first] = store.admit([job().unique(1).window(ms(20))]).await?;
    worker.let_pass(ms(20)).await?;
    let [second] = store.admit([job().unique(1)]).await?;
    assert_eq!(store.states([first, second]).await?, [Ready, Ready]);

    // Neither the old window nor the old holder may take the key from the new one.
    store.must(CANCEL, first).await?;
    worker.prune_all().await?;
    assert_eq!(store.meets(&job().unique(1)).await?, Some(second));
    Ok(())
}

async fn a_job_that_is_left_out_does_not_extend_the_window(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [first, second] = [ms(20), HOUR].map(|window| job().unique(1).window(window));
    let expected = collision(second.id, first.id);
    assert_eq!(store.enqueue([first, second].into()).await?, [expected]);
    worker.let_pass(ms(20)).await?;
    store.admit([job().unique(1)]).await.map(drop)
}

async fn passed_windows_are_pruned_in_batches(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [holder] = store.admit([job().unique(100).window(HOUR)]).await?;
    store.add(many(5, |number| job().unique(number).window(ms(1)))).await?;
    worker.let_pass(ms(1)).await?;
    for expected in [3, 2, 0] {
        assert_eq!(worker.prune(3).await?, expected);
    }
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 6)]);
    assert_eq!(store.meets(&job().unique(100)).await?, Some(holder));
    Ok(())
}

async fn one_batch_is_admitted_in_order(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [old] = store.admit([job().unique(1)]).await?;
    // The order is the batch's, and not that of the ids or the keys.
    let mut batch = [2, 1, 3, 2, 2].map(|number| job().unique(number));
    batch.reverse();
    let [a, b, _, d, e] = batch.each_ref().map(|job| job.id);
    let collisions = store.enqueue(batch.into()).await?;
    assert_eq!(collisions, [collision(b, a), collision(d, old), collision(e, a)]);
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 3)]);
    Ok(())
}

async fn a_repeat_does_not_collide_with_itself(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let batch: Arc<[_]> = [job().unique(1), job().unique(1), job().unique(2).window(HOUR)].into();
    for _ in 0..2 {
        assert_eq!(store.enqueue(batch.clone()).await?, [collision(batch[1].id, batch[0].id)]);
    }
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 2)]);
    Ok(())
}

async fn a_repeat_of_a_final_job_does_not_take_the_key_back(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let first = job().unique(1).replacing(HOUR);
    store.admit([first.clone()]).await?;
    store.must(CANCEL, first.id).await?;
    store.admit([first.clone()]).await?;
    let [second] = store.admit([job().unique(1)]).await?;
    store.admit([first.clone()]).await?;
    assert_eq!(store.states([first.id, second]).await?, [Cancelled, Ready]);
    Ok(())
}

async fn a_job_that_is_left_out_takes_no_place_under_its_key(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [holder] = store.admit([job().unique(1)]).await?;
    assert_eq!(store.meets(&job().unique(1).key("k", 1)).await?, Some(holder));
    assert_eq!(store.states(store.admit([job().key("k", 1)]).await?).await?, [Ready]);
    Ok(())
}

async fn concurrent_enqueuers_agree_on_one_holder(fixture: &Fixture) -> Result<()> {
    const KEYS: usize = 10;
    let stores = clients(fixture, 4).await?;
    for round in 0..5 {
        let enqueue = async |(index, store): (usize, &Store)| {
            let mut batch = many(KEYS, |number| job().unique(round * KEYS + number));
            let mut holders: Vec<_> = batch.iter().map(|job| job.id).collect();
            // Keys taken in opposite orders must not deadlock.
            if index % 2 == 1 {
                batch.reverse();
            }
            for Collision { job, holder, .. } in store.enqueue(batch.into()).await? {
                holders.iter_mut().filter(|id| **id == job).for_each(|id| *id = holder);
            }
            anyhow::Ok(holders)
        };
        let answers = try_join_all(stores.iter().enumerate().map(enqueue)).await?;
        ensure!(answers.iter().all(|holders| *holders == answers[0]), "they differ: {answers:?}");
        assert_eq!(stores[0].counts(&[]).await?, [count(QUEUE, Ready, (round + 1) * KEYS)]);
    }
    Ok(())
}

async fn an_enqueue_that_races_the_holders_end_is_stored_or_told(fixture: &Fixture) -> Result<()> {
    let (store, other) = (Store::open(fixture).await?, Store::open(fixture).await?);
    let worker = other.worker().await?;
    for number in 0..20 {
        store.admit([job().unique(number)]).await?;
        let [held] = worker.take().await?;
        let second = job().unique(number).later();
        let (met, ()) = tokio::try_join!(store.meets(&second), worker.end([complete(&held)]))?;
        let stored = store.job(second.id).await?.map(|job| job.id);
        assert_eq!(met, stored.is_none().then_some(held.job));
        assert_eq!(store.meets(&job().unique(number).later()).await?, stored);
    }
    Ok(())
}
