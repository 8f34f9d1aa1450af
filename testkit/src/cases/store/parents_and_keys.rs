//! A job with both waits for its parents first, and only then joins its key's line.

use std::cell::RefCell;
use std::collections::HashSet;

use super::support::*;

cases! {
    a_job_joins_the_back_of_the_line_when_its_parents_end,
    a_job_may_share_its_parents_key,
    the_dependants_of_one_end_join_in_the_order_of_their_ids,
    that_order_holds_past_what_one_call_unblocks,
    a_job_that_its_parent_cancels_never_had_a_slot,
    a_parent_that_ends_while_in_line_unblocks_its_dependants,
    concurrent_workers_finish_a_web_of_parents_and_keys,
}

fn keyed() -> NewJob {
    job().key("k", 1)
}

async fn a_job_joins_the_back_of_the_line_when_its_parents_end(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [parent]) = store.busy_worker().await?;
    let [child, a, b] = store.admit([keyed().after(&[parent.job]), keyed(), keyed()]).await?;
    assert_eq!(store.waiting_for(child).await?, Some(WaitingFor::Parents));
    assert_eq!(store.state(a).await?, Ready);
    worker.end([complete(&parent)]).await?;
    assert_eq!(store.waiting_for(child).await?, Some(WaitingFor::Key));
    let [c] = store.admit([keyed()]).await?;
    assert_eq!(worker.drain(HOUR).await?, [a, b, child, c]);
    Ok(())
}

async fn a_job_may_share_its_parents_key(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let parent = keyed();
    let child = keyed().after(&[parent.id]);
    let [parent, child, other] = store.admit([parent, child, keyed()]).await?;
    assert_eq!(store.worker().await?.drain(HOUR).await?, [parent, other, child]);
    Ok(())
}

async fn the_dependants_of_one_end_join_in_the_order_of_their_ids(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [parent]) = store.busy_worker().await?;
    let mut children = many(5, |_| keyed().after(&[parent.job]));
    children.reverse();
    let children = store.add(children).await?;
    worker.end([complete(&parent)]).await?;
    assert_eq!(worker.drain(HOUR).await?, sorted(children));
    Ok(())
}

async fn that_order_holds_past_what_one_call_unblocks(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [parent]) = store.busy_worker().await?;
    let mut children = many(1500, |_| job().key("k", 1200).after(&[parent.job]));
    children.reverse();
    let children = sorted(store.add(children).await?);
    worker.end([complete(&parent)]).await?;
    worker.unblock_all().await?;
    let waiting = sorted(store.listed(|query| query.states = vec![Waiting]).await?);
    assert!(waiting == children[1200..], "others than the last 300 are waiting");
    Ok(())
}

async fn a_job_that_its_parent_cancels_never_had_a_slot(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [parent] = store.admit([job()]).await?;
    let [first, before, second] = store.admit([keyed(), keyed().after(&[parent]), keyed()]).await?;
    store.must(CANCEL, parent).await?;
    let [after] = store.admit([keyed().after(&[parent])]).await?;
    assert_eq!(store.states([before, after, second]).await?, [Cancelled, Cancelled, Waiting]);
    assert_eq!(store.worker().await?.drain(HOUR).await?, [first, second]);
    assert_eq!(store.states(store.admit([keyed()]).await?).await?, [Ready]);
    Ok(())
}

async fn a_parent_that_ends_while_in_line_unblocks_its_dependants(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [first, parent] = store.admit([keyed(), keyed()]).await?;
    let children = [keyed().after(&[parent]), keyed().after_any_end_of(&[parent])];
    let [child, anyway] = store.admit(children).await?;
    store.must(Action::Delete, parent).await?;
    assert_eq!(store.cause(child).await?, CancelCause::Parent(parent));
    assert_eq!(store.waiting_for(anyway).await?, Some(WaitingFor::Key));
    assert_eq!(store.worker().await?.drain(HOUR).await?, [first, anyway]);
    Ok(())
}

async fn concurrent_workers_finish_a_web_of_parents_and_keys(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let workers = fleet(fixture, 3).await?;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut web: Vec<NewJob> = Vec::new();
    for _ in 0..100 {
        let key = rng.u8(..6).to_string();
        let count = rng.usize(..3);
        let parents = rng.choose_multiple(web.iter().map(|job| job.id), count);
        let new = job_with(|job| job.args = key.clone()).key(&key, 1);
        web.push(if parents.is_empty() { new } else { new.after(&parents) });
    }
    let (busy_keys, ended) = (RefCell::new(HashSet::new()), RefCell::new(HashSet::new()));
    let started = |job: &ClaimedJob| {
        assert!(busy_keys.borrow_mut().insert(job.args.clone()), "two jobs of a key are running");
        let parents = web.iter().filter(|new| new.id == job.claim.job).flat_map(|new| &new.parents);
        let early = parents.flat_map(|parents| &parents.ids).any(|id| !ended.borrow().contains(id));
        assert!(!early, "a job started before its parent ended");
    };
    let ending = |job: &ClaimedJob| {
        busy_keys.borrow_mut().remove(&job.args);
        ended.borrow_mut().insert(job.claim.job);
    };
    let enqueue = async {
        for part in web.chunks(5) {
            store.add(part).await?;
        }
        Ok(())
    };
    tokio::try_join!(work_together(&workers, web.len(), started, ending), enqueue).map(drop)
}
