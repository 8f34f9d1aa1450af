//! A job that replaces takes its unique key over, and keeps the holder from starting again.

use std::sync::Arc;
use std::time::Duration;

use super::support::*;

cases! {
    a_waiting_scheduled_or_ready_holder_is_cancelled,
    a_running_holder_goes_on_but_loses_the_key,
    a_running_holder_never_starts_again,
    a_running_holder_whose_worker_dies_never_starts_again,
    a_running_holder_that_is_also_cancelled_is_told_and_stays_replaced,
    a_holder_that_is_handed_back_as_it_is_replaced_is_cancelled,
    a_final_holder_in_its_window_is_left_alone,
    a_job_whose_window_has_passed_is_not_replaced,
    the_replaced_job_is_kept_for_as_long_as_the_new_one_says,
    jobs_of_one_batch_replace_each_other_and_a_repeat_says_so_again,
    a_late_repeat_does_not_replace_a_newer_job,
    a_replacement_joins_the_back_of_its_line,
    concurrent_replacements_leave_one_job,
    a_holder_is_claimed_or_replaced_but_never_both,
}

fn replacement(number: usize) -> NewJob {
    job().unique(number).replacing(HOUR)
}

async fn a_waiting_scheduled_or_ready_holder_is_cancelled(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [parent] = store.admit([job().key("k", 1)]).await?;
    let holders = [job().after(&[parent]), job().key("k", 1), job().later(), job()];
    for (number, holder) in holders.into_iter().enumerate() {
        let [holder] = store.admit([holder.unique(number)]).await?;
        let new = replacement(number);
        assert_eq!(store.meets(&new).await?, Some(holder));
        assert_eq!(store.cause(holder).await?, CancelCause::Replaced(new.id));
        assert_eq!(store.meets(&job().unique(number)).await?, Some(new.id));
    }
    assert_eq!(store.sorted_counts().await?, [count(QUEUE, Ready, 5), count(QUEUE, Cancelled, 4)]);
    Ok(())
}

async fn a_running_holder_goes_on_but_loses_the_key(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    store.admit([job().unique(1)]).await?;
    let [held] = worker.take().await?;
    let before = store.read(held.job).await?;
    let [new] = store.admit([replacement(1)]).await?;
    let cancel_cause = Some(CancelCause::Replaced(new));
    assert_eq!(store.read(held.job).await?, StoredJob { cancel_cause, ..before });
    assert_eq!(worker.heartbeat(0).await?.cancelled, []);
    worker.end([complete(&held)]).await?;
    let ended = store.read(held.job).await?;
    assert_eq!((ended.state, ended.cancel_cause), (Completed, None));
    assert_eq!(store.meets(&job().unique(1)).await?, Some(new));
    Ok(())
}

async fn a_final_holder_in_its_window_is_left_alone(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [old] = store.admit([job().unique(1).window(HOUR)]).await?;
    store.worker().await?.drain(HOUR).await?;
    let [new] = store.admit([replacement(1)]).await?;
    assert_eq!(store.state(old).await?, Completed);
    assert_eq!(store.meets(&job().unique(1)).await?, Some(new));
    // The key is now held on the new job's terms, with no window.
    store.must(CANCEL, new).await?;
    store.admit([job().unique(1)]).await.map(drop)
}

async fn a_job_whose_window_has_passed_is_not_replaced(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [old] = store.admit([job().unique(1).window(ms(1))]).await?;
    store.worker().await?.let_pass(ms(1)).await?;
    let [new] = store.admit([replacement(1)]).await?;
    assert_eq!(store.states([old, new]).await?, [Ready, Ready]);
    Ok(())
}

async fn the_replaced_job_is_kept_for_as_long_as_the_new_one_says(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [kept, pruned] = store.admit([job().unique(1), job().unique(2)]).await?;
    store.add([replacement(1), job().unique(2).replacing(Duration::ZERO)]).await?;
    store.worker().await?.prune_all().await?;
    assert_eq!(store.state(kept).await?, Cancelled);
    assert_eq!(store.job(pruned).await?, None);
    Ok(())
}

async fn jobs_of_one_batch_replace_each_other_and_a_repeat_says_so_again(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let batch: Arc<[_]> = many(3, |_| replacement(1)).into();
    let [a, b, c] = [0, 1, 2].map(|index| batch[index].id);
    for _ in 0..2 {
        assert_eq!(store.enqueue(batch.clone()).await?, [collision(b, a), collision(c, b)]);
        assert_eq!(store.cause(a).await?, CancelCause::Replaced(b));
        assert_eq!(store.cause(b).await?, CancelCause::Replaced(c));
        assert_eq!(store.state(c).await?, Ready);
    }
    Ok(())
}

async fn a_late_repeat_does_not_replace_a_newer_job(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [first] = store.admit([job().unique(1)]).await?;
    let second = job().unique(1).replacing(Duration::ZERO);
    store.add_one(second.clone()).await?;
    let third = store.add_one(replacement(1)).await?;
    store.worker().await?.prune_all().await?;
    assert_eq!(store.meets(&second).await?, Some(first));
    assert_eq!(store.states([second.id, third]).await?, [Cancelled, Ready]);
    Ok(())
}

async fn a_replacement_joins_the_back_of_its_line(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [old, behind] = store.admit([job().unique(1).key("k", 1), job().key("k", 1)]).await?;
    let new = store.add_one(replacement(1).key("k", 1)).await?;
    assert_eq!(store.states([old, behind, new]).await?, [Cancelled, Ready, Waiting]);
    Ok(())
}

async fn concurrent_replacements_leave_one_job(fixture: &Fixture) -> Result<()> {
    let stores = clients(fixture, 4).await?;
    let replace = async |store: &Store| {
        let mut replaced = Vec::new();
        for _ in 0..10 {
            replaced.extend(store.meets(&replacement(1)).await?);
        }
        anyhow::Ok(replaced)
    };
    let replaced = sorted(try_join_all(stores.iter().map(replace)).await?.concat());
    let store = &stores[0];
    assert_eq!(store.sorted_counts().await?, [count(QUEUE, Ready, 1), count(QUEUE, Cancelled, 39)]);
    assert_eq!(replaced, sorted(store.listed(|query| query.states = vec![Cancelled]).await?));
    Ok(())
}

async fn a_holder_is_claimed_or_replaced_but_never_both(fixture: &Fixture) -> Result<()> {
    let (store, other) = (Store::open(fixture).await?, Store::open(fixture).await?);
    let worker = other.worker().await?;
    for number in 0..20 {
        let [old] = store.admit([job().unique(number)]).await?;
        let new = replacement(number).later();
        let (met, held) = tokio::try_join!(store.meets(&new), worker.claim(1))?;
        let expected = if met.is_some() { (Cancelled, vec![]) } else { (Running, vec![old]) };
        assert_eq!((store.state(old).await?, ids(&held)), expected);
    }
    Ok(())
}

async fn a_running_holder_never_starts_again(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let failed = Next::Finish { state: Failed, output: None, keep: HOUR };
    let nexts = [Next::Requeue, Next::Schedule(Duration::ZERO), failed];
    for (number, next) in nexts.into_iter().enumerate() {
        // Two that end alike, since a store may write those together.
        let keys = [2 * number, 2 * number + 1];
        store.admit([job().unique(keys[0]), job().unique(keys[1]).window(HOUR)]).await?;
        let held = worker.take::<2>().await?;
        let new = keys.map(|key| job().unique(key).replacing(Duration::ZERO).later());
        let new = store.admit(new).await?;
        worker.end(held.iter().map(|claim| settlement(claim, next.clone()))).await?;
        for (claim, new) in held.iter().zip(new) {
            assert_eq!(store.cause(claim.job).await?, CancelCause::Replaced(new));
        }
    }
    worker.prune_all().await?;
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Scheduled, 6)]);
    Ok(())
}

async fn a_running_holder_whose_worker_dies_never_starts_again(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (dead, rescuer) = (store.worker().await?, store.rescuer().await?);
    let [old] = store.admit([job().unique(1)]).await?;
    dead.take::<1>().await?;
    let [new] = store.admit([replacement(1)]).await?;
    rescuer.hand_back(&rescuer.rescue_others(BATCH).await?).await?;
    assert_eq!(store.cause(old).await?, CancelCause::Replaced(new));
    assert_eq!(ids(&rescuer.claim(2).await?), [new]);
    Ok(())
}

async fn a_running_holder_that_is_also_cancelled_is_told_and_stays_replaced(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    store.admit([job().unique(1).window(HOUR), job().unique(2)]).await?;
    let held = worker.take::<2>().await?;
    store.must(CANCEL, held[0].job).await?;
    let new = store.admit([replacement(1), replacement(2)]).await?;
    store.must(CANCEL, held[1].job).await?;
    assert_eq!(store.change(&ids(&held), &[], CANCEL).await?, []);
    assert_eq!(sorted(worker.heartbeat(0).await?.cancelled), ids(&held));
    worker.end([requeue(&held[0]), finish(&held[1], Failed, HOUR)]).await?;
    assert_eq!(worker.heartbeat(0).await?.cancelled, []);
    for (claim, new) in held.iter().zip(new) {
        assert_eq!(store.cause(claim.job).await?, CancelCause::Replaced(new));
    }
    Ok(())
}

async fn a_holder_that_is_handed_back_as_it_is_replaced_is_cancelled(
    fixture: &Fixture,
) -> Result<()> {
    let (store, other) = (Store::open(fixture).await?, Store::open(fixture).await?);
    let worker = other.worker().await?;
    for number in 0..20 {
        store.admit([job().unique(number)]).await?;
        let ([held], new) = (worker.take().await?, replacement(number).later());
        let back = worker.send(|ask| ask.settlements.push(requeue(&held)));
        let (_, reply) = tokio::try_join!(store.meets(&new), back)?;
        // The enqueue may have had the job locked, and core would then ask again.
        if !reply.refusals.locked.is_empty() {
            worker.end([requeue(&held)]).await?;
        }
        assert_eq!(store.cause(held.job).await?, CancelCause::Replaced(new.id));
    }
    Ok(())
}
