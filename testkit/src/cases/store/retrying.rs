//! A retry admits a failed or cancelled job again, as if it had just been enqueued.

use std::time::Duration;

use super::support::*;

cases! {
    attempts_start_again_and_the_rest_stays,
    a_retried_job_is_no_longer_to_be_cancelled,
    it_takes_back_its_unique_key_unless_another_holds_it,
    it_neither_renews_a_window_nor_collides_with_its_own,
    it_joins_the_back_of_its_line,
    it_waits_for_its_parents_again,
    it_does_not_apply_while_a_parent_would_cancel_the_job,
    a_parent_that_is_no_longer_stored_counts_as_completed,
    a_parent_that_ends_twice_does_not_stand_for_another,
    a_parents_second_end_leaves_an_unblocked_dependant_alone,
}

async fn attempts_start_again_and_the_rest_stays(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [id] = store.admit([job().due(Due::At(0))]).await?;
    let [held] = worker.take().await?;
    worker.save(entry(&held, "1")).await?;
    let mut end = finish(&held, Failed, Duration::ZERO);
    (end.tally, end.suspect, end.history) = (tally(), true, Some("[1]".into()));
    worker.end([end]).await?;
    let mut expected = store.read(id).await?;

    let start = store.now().await?;
    store.must(Action::Retry, id).await?;
    worker.prune_all().await?;
    let job = store.read(id).await?;
    assert!((start..=store.now().await?).contains(&job.due_at), "{job:?} is not due now");
    (expected.state, expected.due_at, expected.finished_at) = (Ready, job.due_at, None);
    (expected.tally.attempts, expected.tally.crash_streak) = (0, 0);
    assert_eq!(job, expected);
    let [again] = worker.take().await?;
    assert_eq!(again.tally, expected.tally);
    Ok(())
}

async fn a_retried_job_is_no_longer_to_be_cancelled(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [held]) = store.busy_worker().await?;
    store.must(CANCEL, held.job).await?;
    worker.end([requeue(&held)]).await?;
    store.must(Action::Retry, held.job).await?;
    assert_eq!(store.read(held.job).await?.cancel_cause, None);
    let [again] = worker.take().await?;
    assert_eq!(worker.heartbeat(0).await?.cancelled, []);
    worker.end([requeue(&again)]).await?;
    assert_eq!(store.state(held.job).await?, Ready);
    Ok(())
}

async fn it_takes_back_its_unique_key_unless_another_holds_it(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [first] = store.admit([job().unique(1)]).await?;
    let second = store.add_one(job().unique(1).replacing(HOUR)).await?;
    assert!(!store.try_to(Action::Retry, first).await?);
    store.must(CANCEL, second).await?;
    // The order is the one given, and not that of the ids.
    assert_eq!(store.change(&[second, first], &[], Action::Retry).await?, [second]);
    assert_eq!(store.meets(&job().unique(1)).await?, Some(second));
    store.must(CANCEL, second).await?;
    store.admit([job().unique(1)]).await.map(drop)
}

async fn it_neither_renews_a_window_nor_collides_with_its_own(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let both = store.admit([job().unique(1).window(ms(1)), job().unique(2).window(HOUR)]).await?;
    store.change(&both, &[], CANCEL).await?;
    store.worker().await?.let_pass(ms(1)).await?;
    assert_eq!(sorted(store.change(&both, &[], Action::Retry).await?), both);
    assert_eq!(store.meets(&job().unique(1)).await?, None);
    assert_eq!(store.meets(&job().unique(2)).await?, Some(both[1]));
    Ok(())
}

async fn it_joins_the_back_of_its_line(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [a, b, c, d] = store.admit([(); 4].map(|()| job().key("k", 1))).await?;
    store.change(&[a, c], &[], CANCEL).await?;
    store.change(&[c, a], &[], Action::Retry).await?;
    assert_eq!(store.waiting_for(a).await?, Some(WaitingFor::Key));
    assert_eq!(store.worker().await?.drain(HOUR).await?, [b, d, c, a]);
    Ok(())
}

async fn it_waits_for_its_parents_again(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [a, b] = store.admit([job(), job()]).await?;
    let [child] = store.admit([job().after(&[a, b])]).await?;
    let [first, second] = worker.take().await?;
    store.must(CANCEL, child).await?;
    store.must(Action::Retry, child).await?;
    worker.end([complete(&first)]).await?;
    assert_eq!(store.waiting_for(child).await?, Some(WaitingFor::Parents));
    worker.end([complete(&second)]).await?;
    assert_eq!(store.state(child).await?, Ready);
    Ok(())
}

async fn it_does_not_apply_while_a_parent_would_cancel_the_job(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [parent] = store.admit([job()]).await?;
    let [child] = store.admit([job().after(&[parent]).unique(1)]).await?;
    store.must(CANCEL, parent).await?;
    assert_eq!(store.change(&[child, parent], &[], Action::Retry).await?, [parent]);
    assert_eq!(store.cause(child).await?, CancelCause::Parent(parent));

    store.must(CANCEL, parent).await?;
    let changed = store.change(&[parent, child], &[], Action::Retry).await?;
    assert_eq!(sorted(changed), [parent, child]);
    assert_eq!(store.states([parent, child]).await?, [Ready, Waiting]);
    store.must(CANCEL, parent).await?;
    assert_eq!(store.cause(child).await?, CancelCause::Parent(parent));
    Ok(())
}

async fn a_parent_that_is_no_longer_stored_counts_as_completed(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [parent] = store.admit([job()]).await?;
    let [child] = store.admit([job().after(&[parent])]).await?;
    store.must(Action::Delete, parent).await?;
    store.must(Action::Retry, child).await?;
    let job = store.read(child).await?;
    assert_eq!((job.state, job.parents), (Ready, vec![parent]));
    Ok(())
}

async fn a_parent_that_ends_twice_does_not_stand_for_another(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [twice, other] = store.admit([job(), job().later()]).await?;
    let [child] = store.admit([job().after_any_end_of(&[twice, other])]).await?;
    store.must(CANCEL, twice).await?;
    store.must(Action::Retry, twice).await?;
    assert_eq!(worker.drain(HOUR).await?, [twice]);
    store.must(CANCEL, other).await?;
    assert_eq!(worker.drain(HOUR).await?, [child]);
    Ok(())
}

async fn a_parents_second_end_leaves_an_unblocked_dependant_alone(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [parent] = store.admit([job().later()]).await?;
    let [child] = store.admit([job().after_any_end_of(&[parent])]).await?;
    store.must(CANCEL, parent).await?;
    let [_running] = worker.take().await?;
    store.must(Action::Retry, parent).await?;
    assert_eq!(worker.drain(HOUR).await?, [parent]);
    assert_eq!(store.state(child).await?, Running);
    Ok(())
}
