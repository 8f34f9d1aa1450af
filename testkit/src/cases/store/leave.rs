//! A worker hands back what it holds.

use super::support::*;

cases! {
    leaving_returns_the_jobs_still_held_and_is_safe_to_repeat,
    leaving_touches_no_other_workers_jobs,
    a_worker_that_has_left_cannot_claim,
    leaving_works_in_batches,
    another_worker_can_finish_a_leave,
    a_rescued_worker_can_still_leave,
    a_claim_that_races_a_leave_strands_nothing,
}

async fn leaving_returns_the_jobs_still_held_and_is_safe_to_repeat(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [first, completed, requeued]) = store.busy_worker().await?;
    store.add_one(job()).await?;
    let [second] = worker.take().await?;
    worker.end([complete(&completed), requeue(&requeued)]).await?;

    let mut orphans = Vec::new();
    for _ in 0..2 {
        orphans = worker.leave(BATCH).await?;
        assert_eq!(orphaned(&orphans), [first.clone(), second.clone()]);
        ensure!(orphans.iter().all(|orphan| orphan.stopping), "{orphans:?}");
        assert_eq!(store.state(first.job).await?, Running);
    }
    worker.hand_back(&orphans).await?;
    for _ in 0..2 {
        assert_eq!(worker.leave(BATCH).await?, []);
    }
    assert_eq!(store.sorted_counts().await?, [count(QUEUE, Ready, 3), count(QUEUE, Completed, 1)]);
    Ok(())
}

async fn leaving_touches_no_other_workers_jobs(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (staying, [kept]) = store.busy_worker().await?;
    let (gone, [_orphan]) = store.busy_worker().await?;
    let (leaving, own) = store.busy_worker::<1>().await?;
    gone.leave(BATCH).await?;
    assert_eq!(orphaned(&leaving.leave(BATCH).await?), own);
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Running, 3)]);
    ensure!(staying.is_live().await?, "another worker was marked gone");
    staying.end([complete(&kept)]).await
}

async fn a_worker_that_has_left_cannot_claim(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (holding, [_held]) = store.busy_worker().await?;
    let idle = store.worker().await?;
    let id = store.add_one(job()).await?;
    for worker in [&holding, &idle] {
        worker.leave(BATCH).await?;
        let reply = worker.ask(1).await?;
        assert_eq!((reply.live, reply.claimed), (false, vec![]));
        ensure!(!worker.is_live().await?, "a worker that has left is live");
    }
    assert_eq!(store.state(id).await?, Ready);
    Ok(())
}

async fn leaving_works_in_batches(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add(jobs(2500)).await?;
    let worker = store.worker().await?;
    for _ in 0..3 {
        worker.claim(BATCH).await?;
    }
    for expected in [BATCH, BATCH, 500, 0] {
        let orphans = worker.leave(BATCH).await?;
        assert_eq!(orphans.len(), expected);
        worker.hand_back(&orphans).await?;
    }
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 2500)]);
    Ok(())
}

async fn another_worker_can_finish_a_leave(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [_, _, _]) = store.busy_worker().await?;
    worker.hand_back(&worker.leave(1).await?).await?;

    let other = store.worker().await?;
    let orphans = other.rescue(None, BATCH).await?;
    assert_eq!(orphans.iter().map(|orphan| orphan.stopping).collect::<Vec<_>>(), [true, true]);
    other.hand_back(&orphans).await?;
    assert_eq!(worker.leave(BATCH).await?, []);
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 3)]);
    Ok(())
}

async fn a_rescued_worker_can_still_leave(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, held) = store.busy_worker::<1>().await?;
    let rescuer = store.rescuer().await?;
    rescuer.rescue_others(1).await?;
    let orphans = worker.leave(1).await?;
    assert_eq!(orphaned(&orphans), held);
    ensure!(orphans[0].stopping, "leaving did not mark the worker as stopping");
    assert_eq!(rescuer.rescue(None, 1).await?, orphans);
    Ok(())
}

async fn a_claim_that_races_a_leave_strands_nothing(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add(jobs(50)).await?;
    for round in 0..24 {
        let worker = store.worker().await?;
        worker.send(|_| {}).await?;
        drop_after(1 << (round % 12), worker.exchange(worker.prepare_claim(50))).await?;
        worker.hand_back(&worker.leave(BATCH).await?).await?;
        assert_eq!(worker.leave(BATCH).await?, []);
        assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 50)]);
    }
    Ok(())
}
