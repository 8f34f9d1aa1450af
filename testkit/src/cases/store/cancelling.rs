//! Cancelling jobs, above all those that are running.

use std::time::Duration;

use super::support::*;

cases! {
    a_cancelled_job_is_kept_for_the_time_given,
    a_running_job_only_gets_the_cause_and_only_once,
    its_workers_heartbeats_list_it_until_it_is_settled,
    a_requeue_or_a_retry_ends_it_as_cancelled,
    a_run_that_finishes_anyway_has_no_cause,
    the_cancel_outlives_the_worker,
    a_running_job_gives_up_its_unique_key_at_once,
    a_running_job_keeps_its_window,
    a_stale_settlement_does_not_end_it,
    a_cancel_that_races_requeues_and_claims_is_never_lost,
}

async fn a_cancelled_job_is_kept_for_the_time_given(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, held) = store.busy_worker::<2>().await?;
    let ready = store.admit([job(), job()]).await?;
    let (kept, pruned) = ([held[0].job, ready[0]], [held[1].job, ready[1]]);
    let start = store.now().await?;
    store.change(&kept, &[], CANCEL).await?;
    store.change(&pruned, &[], Action::Cancel { keep: Duration::ZERO }).await?;
    worker.prune_all().await?;
    assert_eq!(store.state(held[1].job).await?, Running);
    worker.end(held.iter().map(requeue)).await?;
    worker.prune_all().await?;
    assert_eq!(sorted(store.listed(|_| {}).await?), kept);
    let span = Some(start)..=Some(store.now().await?);
    for id in kept {
        assert_eq!(store.cause(id).await?, CancelCause::Requested);
        assert!(span.contains(&store.read(id).await?.finished_at));
    }
    Ok(())
}

async fn a_running_job_only_gets_the_cause_and_only_once(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [held]) = store.busy_worker().await?;
    let mut expected = store.read(held.job).await?;
    assert_eq!((expected.worker, expected.cancel_cause), (Some(worker.id), None));
    store.must(CANCEL, held.job).await?;
    assert!(!store.try_to(CANCEL, held.job).await?);
    worker.save(entry(&held, "1")).await?;
    (expected.cancel_cause, expected.journal) = (Some(CancelCause::Requested), vec!["1".into()]);
    assert_eq!(store.read(held.job).await?, expected);
    Ok(())
}

async fn its_workers_heartbeats_list_it_until_it_is_settled(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [a, b, _spared]) = store.busy_worker().await?;
    let (other, [_held]) = store.busy_worker().await?;
    assert_eq!(worker.heartbeat(0).await?.cancelled, []);
    store.change(&[a.job, b.job], &[], CANCEL).await?;
    for _ in 0..2 {
        assert_eq!(sorted(worker.heartbeat(0).await?.cancelled), [a.job, b.job]);
    }
    assert_eq!(other.heartbeat(0).await?.cancelled, []);
    worker.end([requeue(&a)]).await?;
    assert_eq!(worker.heartbeat(0).await?.cancelled, [b.job]);
    worker.end([complete(&b)]).await?;
    assert_eq!(worker.heartbeat(0).await?.cancelled, []);
    Ok(())
}

async fn a_requeue_or_a_retry_ends_it_as_cancelled(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, held) = store.busy_worker::<3>().await?;
    let nexts = [Next::Requeue, Next::Schedule(Duration::ZERO), Next::Schedule(HOUR)];
    for (claim, next) in held.iter().zip(nexts) {
        store.must(CANCEL, claim.job).await?;
        let mut end = settlement(claim, next);
        (end.tally, end.history) = (tally(), Some("[1]".into()));
        let reply =
            worker.send(|ask| (ask.settlements, ask.wants) = (vec![end], vec![want(QUEUE, 1)]));
        let reply = reply.await?;
        accepted(&reply.refusals)?;
        assert_eq!((reply.claimed, reply.next_due), (vec![], None));
        assert_eq!(store.cause(claim.job).await?, CancelCause::Requested);
        let job = store.read(claim.job).await?;
        assert_eq!((job.tally, job.history), (tally(), Some("[1]".into())));
    }
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Cancelled, 3)]);
    Ok(())
}

async fn a_run_that_finishes_anyway_has_no_cause(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, held) = store.busy_worker::<2>().await?;
    for (claim, state) in held.iter().zip([Completed, Failed]) {
        store.must(Action::Cancel { keep: Duration::ZERO }, claim.job).await?;
        worker.end([finish(claim, state, HOUR)]).await?;
        worker.prune_all().await?;
        let job = store.read(claim.job).await?;
        assert_eq!((job.state, job.cancel_cause, job.worker), (state, None, None));
    }
    Ok(())
}

async fn the_cancel_outlives_the_worker(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (_dead, [before, after, spared]) = store.busy_worker().await?;
    let rescuer = store.rescuer().await?;
    store.must(CANCEL, before.job).await?;
    let orphans = rescuer.rescue_others(BATCH).await?;
    store.must(CANCEL, after.job).await?;
    rescuer.hand_back(&orphans).await?;
    assert_eq!(store.cause(before.job).await?, CancelCause::Requested);
    assert_eq!(store.cause(after.job).await?, CancelCause::Requested);
    assert_eq!(ids(&rescuer.claim(3).await?), [spared.job]);
    Ok(())
}

async fn a_stale_settlement_does_not_end_it(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [old]) = store.busy_worker().await?;
    worker.end([requeue(&old)]).await?;
    let [_new] = worker.take().await?;
    store.must(CANCEL, old.job).await?;
    let reply = worker.send(|ask| ask.settlements.push(requeue(&old))).await?;
    assert_eq!(reply.refusals.stale, [old.job]);
    assert_eq!(store.state(old.job).await?, Running);
    assert_eq!(worker.heartbeat(0).await?.cancelled, [old.job]);
    Ok(())
}

async fn a_cancel_that_races_requeues_and_claims_is_never_lost(fixture: &Fixture) -> Result<()> {
    let (store, other) = (Store::open(fixture).await?, Store::open(fixture).await?);
    let worker = other.worker().await?;
    for _ in 0..20 {
        let [id] = store.admit([job()]).await?;
        let [held] = worker.take().await?;
        let again = worker.send(|ask| {
            (ask.settlements, ask.wants) = (vec![requeue(&held)], vec![want(QUEUE, 1)])
        });
        let (reply, ()) = tokio::try_join!(again, store.must(CANCEL, id))?;
        // The cancel may have had the job locked, and core would then ask again.
        let held = if reply.refusals.locked.is_empty() { claims(&reply) } else { vec![held] };
        assert_eq!(worker.heartbeat(0).await?.cancelled, ids(&held));
        worker.end(held.iter().map(requeue)).await?;
        assert_eq!(store.cause(id).await?, CancelCause::Requested);
    }
    Ok(())
}

async fn a_running_job_gives_up_its_unique_key_at_once(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for (number, end) in [requeue, complete].into_iter().enumerate() {
        store.admit([job().unique(number)]).await?;
        let [held] = worker.take().await?;
        store.must(CANCEL, held.job).await?;
        let [corrected] = store.admit([job().unique(number).later()]).await?;
        worker.end([end(&held)]).await?;
        assert_eq!(store.meets(&job().unique(number)).await?, Some(corrected));
    }
    Ok(())
}

async fn a_running_job_keeps_its_window(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    store.admit([job().unique(1).window(HOUR)]).await?;
    let [held] = worker.take().await?;
    store.must(CANCEL, held.job).await?;
    assert_eq!(store.meets(&job().unique(1)).await?, Some(held.job));
    Ok(())
}
