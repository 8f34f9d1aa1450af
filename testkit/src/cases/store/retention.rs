//! Pruning and deleting spare a parent for as long as a dependant may read it, and no longer.

use std::time::Duration;

use super::support::*;

cases! {
    a_parent_stays_until_its_last_dependant_is_final,
    every_way_of_ending_lets_the_parent_go,
    a_parent_is_still_kept_for_its_own_time,
    a_completed_parent_stays_while_a_dependant_can_be_retried,
    a_dependant_that_one_parent_cancels_pins_the_others,
    a_delete_passes_over_a_pinned_parent,
    an_enqueue_that_races_a_delete_keeps_its_parent_or_is_refused,
    a_retried_dependant_keeps_its_parent_again,
    a_retried_parent_is_not_pruned_when_its_dependant_ends,
    a_job_that_a_parent_cancels_is_kept_for_its_own_time,
    parents_that_must_stay_do_not_hide_other_jobs,
    a_prune_that_unpins_parents_still_shows_that_there_is_more,
    an_enqueue_that_races_the_pruning_keeps_its_parent_or_is_refused,
}

const NO_TIME: Duration = Duration::ZERO;

async fn a_parent_stays_until_its_last_dependant_is_final(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [parent, other]) = store.busy_worker().await?;
    let children = [job().after(&[parent.job]), job().after(&[parent.job, other.job])];
    let [first, second] = store.admit(children).await?;
    let stays = async || {
        worker.prune_all().await?;
        anyhow::Ok(store.job(parent.job).await?.is_some())
    };
    worker.end([finish(&parent, Completed, NO_TIME)]).await?;
    assert!(stays().await?);
    assert_eq!(worker.drain(HOUR).await?, [first]);
    assert!(stays().await?, "while a dependant waits");
    worker.end([complete(&other)]).await?;
    assert!(stays().await?, "while a dependant is ready");
    let [held] = worker.take().await?;
    assert!(stays().await?, "while a dependant runs");
    worker.end([complete(&held)]).await?;
    assert!(!stays().await?);
    assert_eq!(store.read(second).await?.parents, [parent.job, other.job]);
    Ok(())
}

async fn every_way_of_ending_lets_the_parent_go(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for ending in Ending::ALL {
        // The parent is final before the dependant comes.
        let [parent] = store.admit([job()]).await?;
        store.must(Action::Cancel { keep: NO_TIME }, parent).await?;
        let child = job().after_any_end_of(&[parent]).unique(1).queue(LAST_QUEUE);
        store.admit([child.clone()]).await?;
        worker.prune_all().await?;
        assert_eq!(store.state(parent).await?, Cancelled);
        ending.end(&store, &worker, &child, HOUR).await?;
        worker.prune_all().await?;
        assert_eq!(store.job(parent).await?, None, "after {ending:?}");
    }
    Ok(())
}

async fn a_parent_is_still_kept_for_its_own_time(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [parent]) = store.busy_worker().await?;
    store.admit([job().after(&[parent.job])]).await?;
    worker.end([complete(&parent)]).await?;
    worker.drain(NO_TIME).await?;
    worker.prune_all().await?;
    assert_eq!(store.listed(|_| {}).await?, [parent.job]);
    Ok(())
}

async fn a_retried_dependant_keeps_its_parent_again(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [parent]) = store.busy_worker().await?;
    let [child] = store.admit([job().after(&[parent.job])]).await?;
    worker.end([finish(&parent, Completed, NO_TIME)]).await?;
    store.must(CANCEL, child).await?;
    store.must(Action::Retry, child).await?;
    worker.prune_all().await?;
    assert_eq!(store.states([parent.job, child]).await?, [Completed, Ready]);
    Ok(())
}

async fn a_retried_parent_is_not_pruned_when_its_dependant_ends(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [parent] = store.admit([job()]).await?;
    let [child] = store.admit([job().after_any_end_of(&[parent])]).await?;
    store.must(Action::Cancel { keep: NO_TIME }, parent).await?;
    worker.prune_all().await?;
    store.must(Action::Retry, parent).await?;
    store.must(CANCEL, child).await?;
    worker.prune_all().await?;
    assert_eq!(store.state(parent).await?, Ready);
    Ok(())
}

async fn a_job_that_a_parent_cancels_is_kept_for_its_own_time(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [parent] = store.admit([job()]).await?;
    let pair = || [HOUR, NO_TIME].map(|keep| job().after_or(&[parent], Some(keep)));
    let [before, _] = store.admit(pair()).await?;
    store.must(Action::Cancel { keep: NO_TIME }, parent).await?;
    let [after, _] = store.admit(pair()).await?;
    store.worker().await?.prune_all().await?;
    assert_eq!(store.listed(|_| {}).await?, [after, before]);
    Ok(())
}

async fn parents_that_must_stay_do_not_hide_other_jobs(fixture: &Fixture) -> Result<()> {
    const PARENTS: usize = 30;
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let parents = store.add(jobs(PARENTS)).await?;
    store.admit([job().after(&parents).later()]).await?;
    worker.drain(NO_TIME).await?;
    worker.let_pass(NO_TIME).await?;
    let [other] = store.admit([job()]).await?;
    worker.drain(NO_TIME).await?;
    worker.let_pass(NO_TIME).await?;
    for _ in 0..=PARENTS {
        worker.prune(5).await?;
    }
    assert_eq!(store.job(other).await?, None);
    let expected = [count(QUEUE, Scheduled, 1), count(QUEUE, Completed, PARENTS)];
    assert_eq!(store.sorted_counts().await?, expected);
    Ok(())
}

/// Races `remove` with the enqueue of a dependant, for a parent that has expired.
async fn race_removal(
    fixture: &Fixture,
    remove: impl AsyncFn(&Store, &Worker, JobId) -> Result<()>,
) -> Result<()> {
    let (store, other) = (Store::open(fixture).await?, Store::open(fixture).await?);
    let worker = other.worker().await?;
    for _ in 0..20 {
        let [parent] = store.admit([job()]).await?;
        worker.drain(NO_TIME).await?;
        worker.let_pass(NO_TIME).await?;
        let child = job().after(&[parent]).later();
        let (enqueued, removed) =
            tokio::join!(store.enqueue([child].into()), remove(&other, &worker, parent));
        removed?;
        let accepted = match enqueued {
            Err(winddown_core::Error::UnknownParent { .. }) => false,
            result => result.map(|_| true)?,
        };
        assert_eq!(store.job(parent).await?.is_some(), accepted);
    }
    Ok(())
}

async fn an_enqueue_that_races_the_pruning_keeps_its_parent_or_is_refused(
    fixture: &Fixture,
) -> Result<()> {
    race_removal(fixture, async |_, worker, _| Ok(worker.prune(BATCH).await.map(drop)?)).await
}

async fn an_enqueue_that_races_a_delete_keeps_its_parent_or_is_refused(
    fixture: &Fixture,
) -> Result<()> {
    race_removal(fixture, async |store, _, id| store.try_to(Action::Delete, id).await.map(drop))
        .await
}

async fn a_completed_parent_stays_while_a_dependant_can_be_retried(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for ending in Ending::ALL {
        let [parent] = store.admit([job()]).await?;
        worker.drain(NO_TIME).await?;
        let child = job().after(&[parent]).unique(1).queue(LAST_QUEUE);
        store.admit([child.clone()]).await?;
        worker.prune_all().await?;
        ending.end(&store, &worker, &child, HOUR).await?;
        worker.prune_all().await?;
        if !matches!(ending, Ending::Complete | Ending::Delete) {
            assert!(!store.try_to(Action::Delete, parent).await?, "after {ending:?}");
            assert_eq!(store.state(parent).await?, Completed);
            store.must(Action::Delete, child.id).await?;
            worker.prune_all().await?;
        }
        assert_eq!(store.job(parent).await?, None, "after {ending:?}");
    }
    Ok(())
}

async fn a_dependant_that_one_parent_cancels_pins_the_others(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [first, second, bad]) = store.busy_worker().await?;
    // One is cancelled by the failure, and one at its enqueue.
    store.admit([job().after(&[first.job, bad.job])]).await?;
    worker.end([finish(&bad, Failed, NO_TIME)]).await?;
    store.admit([job().after(&[bad.job, second.job])]).await?;
    worker.end([&first, &second].map(|claim| finish(claim, Completed, NO_TIME))).await?;
    worker.prune_all().await?;
    assert_eq!(
        store.sorted_counts().await?,
        [count(QUEUE, Completed, 2), count(QUEUE, Cancelled, 2)]
    );
    Ok(())
}

async fn a_delete_passes_over_a_pinned_parent(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [done, failed, other]) = store.busy_worker().await?;
    let [child] = store.admit([job().after_any_end_of(&[done.job, failed.job]).later()]).await?;
    worker.end([complete(&done), finish(&failed, Failed, HOUR), complete(&other)]).await?;
    let all = [done.job, failed.job, other.job];
    assert_eq!(store.change(&all, &[], Action::Delete).await?, [other.job]);
    store.must(CANCEL, child).await?;
    assert_eq!(store.change(&all, &[], Action::Delete).await?, [failed.job]);
    // The dependant goes first, which unpins its parent within the call.
    let both = [child, done.job];
    assert_eq!(sorted(store.change(&both, &[], Action::Delete).await?), sorted(both.into()));
    Ok(())
}

async fn a_prune_that_unpins_parents_still_shows_that_there_is_more(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for _ in 0..12 {
        let [parent] = store.admit([job()]).await?;
        store.admit([job().after(&[parent])]).await?;
        for state in [Completed, Failed] {
            let [held] = worker.take().await?;
            worker.end([finish(&held, state, NO_TIME)]).await?;
        }
        worker.let_pass(NO_TIME).await?;
    }
    assert_eq!(worker.prune(10).await?, 10);
    Ok(())
}
