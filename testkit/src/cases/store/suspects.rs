//! Jobs that may have killed their workers.

use std::time::Duration;

use super::support::*;

cases! {
    a_suspect_is_claimed_only_when_asked_for,
    one_suspect_goes_first_and_counts_against_the_limit,
    the_suspect_comes_from_the_first_wanted_queue_that_has_one,
    a_suspect_of_an_unknown_kind_is_not_claimed,
    a_scheduled_suspect_is_still_one_when_it_is_due,
    an_orphan_can_be_made_a_suspect,
    the_next_settlement_can_clear_the_suspicion,
}

fn suspect(claim: &Claim, next: Next) -> Settlement {
    let mut end = settlement(claim, next);
    end.suspect = true;
    end
}

/// Stores a job and makes it a suspect. No other job of its queue may be ready, suspects aside.
async fn add_suspect(store: &Store, worker: &Worker, job: NewJob) -> Result<JobId> {
    let wants = vec![want(&job.queue, 1)];
    let id = store.add_one(job).await?;
    let held = claims(&worker.send(|exchange| exchange.wants = wants).await?);
    assert_eq!(ids(&held), [id]);
    worker.end([suspect(&held[0], Next::Requeue)]).await?;
    Ok(id)
}

async fn claim_with_suspect(worker: &Worker, wants: &[Want]) -> Result<Vec<Claim>> {
    let reply = worker.send(|ask| (ask.wants, ask.take_suspect) = (wants.to_vec(), true));
    Ok(claims(&reply.await?))
}

async fn a_suspect_is_claimed_only_when_asked_for(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let id = add_suspect(&store, &worker, job()).await?;
    assert_eq!(store.state(id).await?, Ready);
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 1)]);
    let other = store.add_one(job()).await?;
    assert_eq!(ids(&worker.claim(10).await?), [other]);
    assert_eq!(ids(&claim_with_suspect(&worker, &[want(QUEUE, 10)]).await?), [id]);
    Ok(())
}

async fn one_suspect_goes_first_and_counts_against_the_limit(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let first = add_suspect(&store, &worker, job()).await?;
    let second = add_suspect(&store, &worker, job()).await?;
    let urgent = store.add([(); 4].map(|()| job_with(|job| job.priority = 1000))).await?;
    let claim = async |limit| claim_with_suspect(&worker, &[want(QUEUE, limit)]).await;
    assert_eq!(ids(&claim(3).await?), [first, urgent[0], urgent[1]]);
    assert_eq!(ids(&claim(1).await?), [second]);
    assert_eq!(ids(&claim(2).await?), urgent[2..]);
    Ok(())
}

async fn the_suspect_comes_from_the_first_wanted_queue_that_has_one(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let here = add_suspect(&store, &worker, job()).await?;
    let there = job_with(|job| job.queue = OTHER_QUEUE.into());
    let there = add_suspect(&store, &worker, there).await?;
    let wants = [want(OTHER_QUEUE, 5), want(QUEUE, 5)];
    assert_eq!(ids(&claim_with_suspect(&worker, &wants).await?), [there]);
    assert_eq!(ids(&claim_with_suspect(&worker, &wants).await?), [here]);
    Ok(())
}

async fn a_suspect_of_an_unknown_kind_is_not_claimed(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let new = store.worker_with(|info| info.kinds.push("new".into())).await?;
    add_suspect(&store, &new, job_with(|job| job.kind = "new".into())).await?;
    let known = add_suspect(&store, &new, job()).await?;
    let old = store.worker().await?;
    assert_eq!(ids(&claim_with_suspect(&old, &[want(QUEUE, 5)]).await?), [known]);
    assert_eq!(claim_with_suspect(&old, &[want(QUEUE, 5)]).await?, []);
    Ok(())
}

async fn a_scheduled_suspect_is_still_one_when_it_is_due(fixture: &Fixture) -> Result<()> {
    let (worker, [late, early]) = Store::open(fixture).await?.busy_worker().await?;
    let moment = Duration::from_millis(30);
    let ends = [suspect(&late, Next::Schedule(HOUR)), suspect(&early, Next::Schedule(moment))];
    worker.end(ends).await?;
    worker.let_pass(moment).await?;
    assert_eq!(worker.claim(10).await?, []);
    assert_eq!(ids(&claim_with_suspect(&worker, &[want(QUEUE, 5)]).await?), [early.job]);
    assert_eq!(claim_with_suspect(&worker, &[want(QUEUE, 5)]).await?, []);
    Ok(())
}

async fn an_orphan_can_be_made_a_suspect(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (_dead, [claim]) = store.busy_worker().await?;
    let rescuer = store.rescuer().await?;
    rescuer.rescue_others(1).await?;
    accepted(&rescuer.settle([suspect(&claim, Next::Requeue)].into()).await?)?;
    assert_eq!(rescuer.claim(1).await?, []);
    assert_eq!(ids(&claim_with_suspect(&rescuer, &[want(QUEUE, 1)]).await?), [claim.job]);
    Ok(())
}

async fn the_next_settlement_can_clear_the_suspicion(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let id = add_suspect(&store, &worker, job()).await?;
    worker.end(claim_with_suspect(&worker, &[want(QUEUE, 1)]).await?.iter().map(requeue)).await?;
    assert_eq!(ids(&worker.claim(1).await?), [id]);
    Ok(())
}
