//! Nothing stays in the store for longer than it should.

use std::time::Duration;

use super::support::*;

cases! {
    a_final_job_is_pruned_only_after_its_time,
    a_job_that_is_not_final_is_never_pruned,
    pruning_works_in_batches,
    concurrent_pruners_count_each_job_once,
    the_footprint_returns_to_idle,
    a_repeated_enqueue_does_not_bring_back_a_removed_job,
}

async fn a_final_job_is_pruned_only_after_its_time(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, held) = store.busy_worker::<4>().await?;
    let moment = Duration::from_millis(30);
    // Those kept longest finish first, so they must not hide the others.
    worker.end([finish(&held[0], Completed, HOUR), finish(&held[1], Failed, HOUR)]).await?;
    worker.end([finish(&held[2], Completed, moment), finish(&held[3], Failed, moment)]).await?;
    worker.let_pass(moment).await?;

    assert_eq!(worker.prune(BATCH).await?, 2);
    for (claim, kept) in held.iter().zip([true, true, false, false]) {
        assert_eq!(store.job(claim.job).await?.is_some(), kept);
    }
    assert_eq!(store.sorted_counts().await?, [count(QUEUE, Completed, 1), count(QUEUE, Failed, 1)]);
    Ok(())
}

async fn a_job_that_is_not_final_is_never_pruned(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add([(); 4].map(|()| job_with(|job| job.due = Due::At(0)))).await?;
    let worker = store.worker().await?;
    let [_running, requeued, retried] = worker.take().await?;
    worker.end([requeue(&requeued), settlement(&retried, Next::Schedule(HOUR))]).await?;
    let before = store.sorted_counts().await?;
    assert_eq!(worker.prune(BATCH).await?, 0);
    assert_eq!(store.sorted_counts().await?, before);
    Ok(())
}

/// Leaves `count` jobs that may be pruned.
async fn expire(store: &Store, worker: &Worker, count: usize) -> Result<()> {
    store.add(jobs(count)).await?;
    for _ in 0..count.div_ceil(BATCH) {
        let held = worker.claim(BATCH).await?;
        worker.end(held.iter().map(|claim| finish(claim, Completed, Duration::ZERO))).await?;
    }
    worker.let_pass(Duration::ZERO).await.map(drop)
}

async fn pruning_works_in_batches(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    expire(&store, &store.worker().await?, 1500).await?;
    // Any worker prunes for every queue.
    let other = store.worker_with(|info| info.queues = vec!["q".into()]).await?;
    for (limit, expected) in [(1, 1), (BATCH, BATCH), (BATCH, 499), (BATCH, 0)] {
        assert_eq!(other.prune(limit).await?, expected);
    }
    assert_eq!(store.counts(&[]).await?, []);
    Ok(())
}

async fn concurrent_pruners_count_each_job_once(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (first, second) = (store.worker().await?, Store::open(fixture).await?.worker().await?);
    expire(&store, &first, 300).await?;
    let prune = async |worker: &Worker| {
        let mut total = 0;
        while let pruned @ 1.. = worker.prune(20).await? {
            total += pruned;
        }
        anyhow::Ok(total)
    };
    let totals = tokio::try_join!(prune(&first), prune(&second))?;
    assert_eq!(totals.0 + totals.1, 300);
    assert_eq!(store.counts(&[]).await?, []);
    Ok(())
}

async fn the_footprint_returns_to_idle(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let rescuer = store.rescuer().await?;
    // A store may keep something for each queue and kind that it has seen.
    live_and_die(&store, &rescuer, 5).await?;
    let idle = fixture.backend.footprint().await?;
    for _ in 0..3 {
        live_and_die(&store, &rescuer, 100).await?;
    }
    assert_eq!(fixture.backend.footprint().await?, idle);

    store.add_one(job()).await?;
    ensure!(fixture.backend.footprint().await? > idle, "the footprint does not count jobs");
    Ok(())
}

/// Takes jobs through every state, and workers through every way of going.
async fn live_and_die(store: &Store, rescuer: &Worker, count: usize) -> Result<()> {
    let moment = Duration::from_millis(1);
    let batch = (0..count).map(|index| job_with(|job| job.priority = index as i16));
    store.add(batch.collect::<Vec<_>>()).await?;
    let (leaving, dying) = (store.worker().await?, store.worker().await?);
    let _idle = store.worker().await?;

    let held = leaving.claim(BATCH).await?;
    leaving.send(|ask| ask.entries = held.iter().map(|c| entry(c, "1")).collect()).await?;
    let mut ends: Vec<_> = held.iter().map(|c| settlement(c, Next::Schedule(moment))).collect();
    ends[0].suspect = true;
    ends.pop();
    leaving.end(ends).await?;
    leaving.hand_back(&leaving.leave(BATCH).await?).await?;
    leaving.leave(BATCH).await?;

    rescuer.let_pass(moment).await?;
    let reply = dying.send(|ask| (ask.wants, ask.take_suspect) = (vec![want(QUEUE, BATCH)], true));
    let held = claims(&reply.await?);
    let done = Next::Finish { state: Completed, output: Some("1".into()), keep: moment };
    let mut ends: Vec<_> = held[2..].iter().map(|claim| settlement(claim, done.clone())).collect();
    ends[0].history = Some("[1]".into());
    dying.end(ends).await?;
    let orphans = orphaned(&rescuer.rescue_others(BATCH).await?);
    let ends = orphans.iter().map(|claim| finish(claim, Failed, moment));
    accepted(&rescuer.settle(ends.collect()).await?)?;
    assert_eq!(rescuer.rescue(None, BATCH).await?, []);

    rescuer.let_pass(moment).await?;
    assert_eq!(rescuer.prune(BATCH).await?, count);
    Ok(())
}

async fn a_repeated_enqueue_does_not_bring_back_a_removed_job(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let parent = job();
    let calls = [
        vec![job()],
        jobs(3),
        vec![job().unique(1)],
        vec![job().key("k", 1)],
        vec![parent.clone(), job().after(&[parent.id])],
    ];
    for call in calls {
        store.add(call.clone()).await?;
        assert_eq!(worker.drain(Duration::ZERO).await?.len(), call.len());
        worker.prune_all().await?;
        assert_eq!(store.enqueue(call.into()).await?, []);
        assert_eq!(store.counts(&[]).await?, []);
    }
    let deleted = job();
    store.must(Action::Delete, store.add_one(deleted.clone()).await?).await?;
    let [_, new] = store.admit([deleted, job()]).await?;
    assert_eq!(store.listed(|_| {}).await?, [new]);
    Ok(())
}
