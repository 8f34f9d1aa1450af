//! A write about a run needs that run's token.

use super::support::*;

cases! {
    a_settlement_from_an_earlier_run_is_refused,
    an_entry_from_an_earlier_run_is_refused,
    a_rescued_worker_cannot_write_over_the_new_owner,
    a_settled_job_takes_no_more_writes,
    a_write_about_an_unknown_job_is_refused,
    a_stale_write_does_not_stop_the_rest_of_its_exchange,
    a_second_rescuer_cannot_take_the_job_from_its_new_owner,
    a_gone_worker_can_save_what_it_still_holds,
    with_no_record_every_write_is_stale,
}

/// Sends one write about `claim`, which must be refused and leave the job as it was.
async fn assert_stale(
    store: &Store,
    worker: &Worker,
    claim: &Claim,
    fill: impl FnOnce(&mut Exchange),
) -> Result<()> {
    let before = store.job(claim.job).await?;
    let refusals = worker.send(fill).await?.refusals;
    assert_eq!(refusals, Refusals { stale: vec![claim.job], locked: Vec::new() });
    assert_eq!(store.job(claim.job).await?, before);
    Ok(())
}

async fn assert_cannot_settle(store: &Store, worker: &Worker, claim: &Claim) -> Result<()> {
    for mut end in [complete(claim), requeue(claim), settlement(claim, Next::Schedule(HOUR))] {
        (end.tally, end.history) = (tally(), Some("[1]".into()));
        assert_stale(store, worker, claim, |exchange| exchange.settlements.push(end)).await?;
    }
    Ok(())
}

async fn assert_cannot_add_an_entry(store: &Store, worker: &Worker, claim: &Claim) -> Result<()> {
    let mut write = entry(claim, "1");
    write.advanced = true;
    assert_stale(store, worker, claim, |exchange| exchange.entries.push(write)).await
}

async fn assert_cannot_write(store: &Store, worker: &Worker, claim: &Claim) -> Result<()> {
    assert_cannot_add_an_entry(store, worker, claim).await?;
    assert_cannot_settle(store, worker, claim).await
}

async fn a_settlement_from_an_earlier_run_is_refused(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [earlier]) = store.busy_worker().await?;
    worker.end([requeue(&earlier)]).await?;
    let [current] = worker.take().await?;
    assert_cannot_settle(&store, &worker, &earlier).await?;
    worker.end([complete(&current)]).await
}

async fn an_entry_from_an_earlier_run_is_refused(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [mut earlier]) = store.busy_worker().await?;
    earlier.tally = tally();
    worker.end([requeue(&earlier)]).await?;
    let [current] = worker.take().await?;
    assert_cannot_add_an_entry(&store, &worker, &earlier).await?;
    worker.save(entry(&current, "2")).await
}

async fn a_rescued_worker_cannot_write_over_the_new_owner(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    // The second job keeps the old record in the store, so only the token can refuse the write.
    let (old, [lost, _kept]) = store.busy_worker().await?;
    let new = store.rescuer().await?;
    new.rescue_others(BATCH).await?;
    accepted(&new.settle([requeue(&lost)].into()).await?)?;
    let [current] = new.take().await?;
    assert_eq!((current.job, current.token.exchange), (lost.job, lost.token.exchange));
    assert_cannot_write(&store, &old, &lost).await?;
    new.end([complete(&current)]).await
}

async fn a_settled_job_takes_no_more_writes(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, held) = store.busy_worker::<3>().await?;
    let retry = settlement(&held[2], Next::Schedule(HOUR));
    worker.end([finish(&held[0], Failed, HOUR), requeue(&held[1]), retry]).await?;
    for claim in &held {
        assert_cannot_write(&store, &worker, claim).await?;
    }
    Ok(())
}

async fn a_write_about_an_unknown_job_is_refused(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [mut claim]) = store.busy_worker().await?;
    claim.job = JobId::generate();
    assert_cannot_write(&store, &worker, &claim).await?;
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Running, 1)]);
    Ok(())
}

async fn a_stale_write_does_not_stop_the_rest_of_its_exchange(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [stale, also_stale, saved, completed]) = store.busy_worker().await?;
    worker.end([complete(&stale), complete(&also_stale)]).await?;
    let waiting = store.add_one(job()).await?;
    let reply = worker.send(|exchange| {
        exchange.entries = vec![entry(&stale, "1"), entry(&saved, "2")];
        exchange.settlements = vec![requeue(&also_stale), complete(&completed)];
        exchange.wants = vec![want(QUEUE, 10)];
    });
    let reply = reply.await?;
    assert_eq!(ids(&claims(&reply)), [waiting]);
    assert_eq!(sorted(reply.refusals.stale), [stale.job, also_stale.job]);
    assert_eq!(store.read(saved.job).await?.journal, ["2"]);
    assert_eq!(store.state(completed.job).await?, Completed);
    Ok(())
}

async fn a_second_rescuer_cannot_take_the_job_from_its_new_owner(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (_dead, [claim]) = store.busy_worker().await?;
    let (quick, slow) = (store.rescuer().await?, store.rescuer().await?);
    assert_eq!(slow.rescue_others(1).await?.len(), 1);
    quick.hand_back(&quick.rescue_others(1).await?).await?;
    let [current] = quick.take().await?;
    assert_eq!(slow.settle([requeue(&claim)].into()).await?.stale, [claim.job]);
    quick.end([complete(&current)]).await
}

async fn a_gone_worker_can_save_what_it_still_holds(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (gone, [completed, saved]) = store.busy_worker().await?;
    let rescuer = store.rescuer().await?;
    assert_eq!(rescuer.rescue_others(BATCH).await?.len(), 2);
    gone.save(entry(&saved, "1")).await?;
    gone.end([complete(&completed)]).await?;

    let refusals = rescuer.settle([requeue(&completed), requeue(&saved)].into()).await?;
    assert_eq!(refusals.stale, [completed.job]);
    assert_eq!(store.state(completed.job).await?, Completed);
    let saved = store.read(saved.job).await?;
    assert_eq!((saved.state, saved.journal), (Ready, vec!["1".to_owned()]));
    Ok(())
}

async fn with_no_record_every_write_is_stale(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [claim]) = store.busy_worker().await?;
    worker.hand_back(&worker.leave(1).await?).await?;
    assert_eq!(worker.leave(1).await?, []);
    assert_cannot_write(&store, &worker, &claim).await
}
