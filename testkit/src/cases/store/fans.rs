//! Unblocking more than one call need do: it goes on in later exchanges, and always gets done.

use super::support::*;

cases! {
    a_job_waits_for_ten_thousand_parents,
    any_workers_exchanges_finish_a_fan_out,
    a_wide_cancel_is_finished_though_the_parent_was_deleted,
    a_cancel_reaches_the_end_of_a_long_chain,
    a_cancel_reaches_the_end_of_a_deep_chain_of_callers,
    a_parent_is_not_deleted_amid_its_fan_out,
    a_parent_that_is_retried_amid_its_cancel_still_cancels_every_dependant,
    concurrent_workers_unblock_each_job_once,
}

/// More than two calls need unblock.
const WIDE: usize = 2300;

async fn fan_out(store: &Store, parent: JobId) -> Result<Vec<JobId>> {
    store.add(many(WIDE, |_| job().after(&[parent]))).await
}

async fn total(store: &Store, state: JobState) -> Result<u64> {
    let counts = store.counts(&[]).await?;
    Ok(counts.iter().filter(|count| count.state == state).map(|count| count.jobs).sum())
}

async fn a_job_waits_for_ten_thousand_parents(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let mut batch = jobs(10_000);
    let parents: Vec<_> = batch.iter().map(|job| job.id).collect();
    batch[5000].due = Due::After(HOUR);
    batch.push(job().after(&parents));
    let child = store.add(batch).await?[parents.len()];
    assert_eq!(worker.drain(HOUR).await?.len(), parents.len() - 1);
    let job = store.read(child).await?;
    assert_eq!(job.state, Waiting);
    assert!(job.parents == parents, "the parents are not as they were enqueued");
    store.must(Action::Reschedule(Due::At(0)), parents[5000]).await?;
    assert_eq!(worker.drain(HOUR).await?, [parents[5000], child]);
    Ok(())
}

async fn any_workers_exchanges_finish_a_fan_out(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (owner, [parent]) = store.busy_worker().await?;
    fan_out(&store, parent.job).await?;
    owner.end([complete(&parent)]).await?;
    owner.leave(1).await?;
    // The first 1,000 steps may include the parent's own.
    assert!(total(&store, Ready).await? >= 999);
    let other = store.worker_with(|info| info.queues = vec![OTHER_QUEUE.into()]).await?;
    other.unblock_all().await?;
    let expected = [count(QUEUE, Ready, WIDE), count(QUEUE, Completed, 1)];
    assert_eq!(store.sorted_counts().await?, expected);
    Ok(())
}

async fn a_wide_cancel_is_finished_though_the_parent_was_deleted(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [parent] = store.admit([job()]).await?;
    let last = fan_out(&store, parent).await?[WIDE - 1];
    let [grandchild] = store.admit([job().after(&[last])]).await?;
    store.must(Action::Delete, parent).await?;
    store.worker().await?.unblock_all().await?;
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Cancelled, WIDE + 1)]);
    assert_eq!(store.cause(last).await?, CancelCause::Parent(parent));
    assert_eq!(store.cause(grandchild).await?, CancelCause::Parent(last));
    Ok(())
}

async fn a_cancel_reaches_the_end_of_a_long_chain(fixture: &Fixture) -> Result<()> {
    const LONG: usize = 1200;
    let store = Store::open(fixture).await?;
    let mut chain = vec![job()];
    for index in 1..LONG {
        chain.push(job().after(&[chain[index - 1].id]));
    }
    let chain = store.add(chain).await?;
    store.must(CANCEL, chain[0]).await?;
    store.worker().await?.unblock_all().await?;
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Cancelled, LONG)]);
    assert_eq!(store.cause(chain[LONG - 1]).await?, CancelCause::Parent(chain[LONG - 2]));
    Ok(())
}

async fn a_cancel_reaches_the_end_of_a_deep_chain_of_callers(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let mut chain = vec![store.add_one(job()).await?];
    for index in 1..WIDE {
        chain.push(store.add_one(job().child_of(chain[index - 1])).await?);
    }
    store.must(CANCEL, chain[0]).await?;
    store.worker().await?.unblock_all().await?;
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Cancelled, WIDE)]);
    let (caller, last) = (chain[WIDE - 2], chain[WIDE - 1]);
    let cause = Some(CancelCause::Caller(caller));
    assert_eq!(store.reports(caller).await?, [report(last, Cancelled, cause)]);
    Ok(())
}

async fn a_parent_is_not_deleted_amid_its_fan_out(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [parent]) = store.busy_worker().await?;
    fan_out(&store, parent.job).await?;
    worker.end([complete(&parent)]).await?;
    assert!(!store.try_to(Action::Delete, parent.job).await?);
    worker.unblock_all().await?;
    let expected = [count(QUEUE, Ready, WIDE), count(QUEUE, Completed, 1)];
    assert_eq!(store.sorted_counts().await?, expected);
    Ok(())
}

async fn a_parent_that_is_retried_amid_its_cancel_still_cancels_every_dependant(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [parent] = store.admit([job()]).await?;
    fan_out(&store, parent).await?;
    store.must(CANCEL, parent).await?;
    store.must(Action::Retry, parent).await?;
    let [newcomer] = store.admit([job().after(&[parent])]).await?;
    let ran = worker.drain(HOUR).await?;
    ensure!(ran == [parent, newcomer], "{} jobs ran", ran.len());
    assert_eq!(total(&store, Cancelled).await?, WIDE as u64);
    Ok(())
}

async fn concurrent_workers_unblock_each_job_once(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let workers = fleet(fixture, 3).await?;
    let [parent] = store.admit([job()]).await?;
    let mut all = fan_out(&store, parent).await?;
    all.push(store.add_one(job().after(&all)).await?);
    all.insert(0, parent);
    workers[0].end(workers[0].claim(1).await?.iter().map(complete)).await?;
    let mut ran = try_join_all(workers.iter().map(|worker| worker.drain(HOUR))).await?.concat();
    // Each may have stopped while another was still unblocking.
    ran.extend(workers[0].drain(HOUR).await?);
    assert!(sorted(ran) == all[1..], "{:?}", store.counts(&[]).await?);
    Ok(())
}
