//! Jobs that are not due yet.

use std::time::Duration;

use super::support::*;

cases! {
    a_delay_runs_from_the_stores_present_time,
    a_start_time_is_kept_exactly,
    a_job_is_claimed_once_it_is_due_and_no_sooner,
    a_due_job_reads_and_counts_as_ready_with_no_claim,
    a_due_job_takes_its_place_by_priority,
    more_due_jobs_than_one_batch_all_get_claimed,
    priority_holds_however_many_jobs_come_due_together,
    next_due_is_the_first_scheduled_job_of_the_wanted_queues,
    next_due_covers_a_retry_in_the_same_exchange,
}

const MOMENT: Duration = Duration::from_millis(50);

fn delayed(delay: Duration) -> NewJob {
    job_with(|job| job.due = Due::After(delay))
}

async fn a_delay_runs_from_the_stores_present_time(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let before = worker.now().await?;
    let id = store.add_one(delayed(HOUR)).await?;
    let during = before..=worker.now().await?;
    assert_eq!(worker.claim(1).await?, []);
    let stored = store.read(id).await?;
    assert_eq!(stored.state, Scheduled);
    ensure!(during.contains(&(stored.due_at - millis(HOUR))), "{stored:?} during {during:?}");
    Ok(())
}

async fn a_start_time_is_kept_exactly(fixture: &Fixture) -> Result<()> {
    const END_OF_9999: UnixMs = 253_402_300_799_999;
    let store = Store::open(fixture).await?;
    for (time, state) in [(0, Ready), (1_500_000_000_001, Ready), (END_OF_9999, Scheduled)] {
        let new = job_with(|job| (job.due, job.priority) = (Due::At(time), -1000));
        let stored = store.read(store.add_one(new).await?).await?;
        assert_eq!((stored.due_at, stored.state), (time, state));
    }
    let worker = store.worker().await?;
    let before = worker.now().await?;
    let reply = worker.ask(10).await?;
    assert_eq!(reply.claimed.len(), 2);
    let asked_at = END_OF_9999 - millis(reply.next_due.context("next_due is missing")?);
    ensure!((before..=worker.now().await?).contains(&asked_at), "{reply:?}");
    Ok(())
}

async fn a_job_is_claimed_once_it_is_due_and_no_sooner(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let id = store.add_one(delayed(4 * MOMENT)).await?;
    let due_at = store.read(id).await?.due_at;
    until("the job to be claimed", async || {
        let was_due = worker.now().await? >= due_at;
        let claimed = !worker.claim(1).await?.is_empty();
        ensure!(claimed || !was_due, "a due job was not claimed");
        ensure!(!claimed || worker.now().await? >= due_at, "a job was claimed early");
        Ok(claimed)
    })
    .await
}

async fn a_due_job_reads_and_counts_as_ready_with_no_claim(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let all = store.add([delayed(MOMENT), delayed(HOUR), job()]).await?;
    store.worker().await?.let_pass(MOMENT).await?;
    assert_eq!(store.state(all[0]).await?, Ready);
    assert_eq!(store.sorted_counts().await?, [count(QUEUE, Scheduled, 1), count(QUEUE, Ready, 2)]);
    Ok(())
}

async fn a_due_job_takes_its_place_by_priority(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let mut urgent = delayed(MOMENT);
    urgent.priority = 1;
    let all = store.add([delayed(MOMENT), job(), urgent]).await?;
    worker.let_pass(MOMENT).await?;
    let later = store.add_one(job()).await?;
    assert_eq!(ids(&worker.claim(1).await?), [all[2]]);
    assert_eq!(ids(&worker.claim(10).await?), [all[1], all[0], later]);
    Ok(())
}

async fn more_due_jobs_than_one_batch_all_get_claimed(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let all = store.add((0..2500).map(|_| delayed(MOMENT)).collect::<Vec<_>>()).await?;
    worker.let_pass(MOMENT).await?;
    for expected in all.chunks(BATCH) {
        let reply = first_to_claim(&worker, BATCH).await?;
        ensure!(ids(&claims(&reply)) == expected, "jobs are missing or out of order");
        assert_eq!(reply.next_due.unwrap_or_default(), Duration::ZERO);
    }
    Ok(())
}

async fn priority_holds_however_many_jobs_come_due_together(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    store.add(many(5000, |_| delayed(MOMENT))).await?;
    let urgent = store.add_one(delayed(MOMENT).with(|job| job.priority = 9)).await?;
    worker.let_pass(MOMENT).await?;
    assert_eq!(ids(&claims(&first_to_claim(&worker, 1).await?)), [urgent]);
    Ok(())
}

/// Asks again while the store is still making due jobs ready.
async fn first_to_claim(worker: &Worker, limit: usize) -> Result<Reply> {
    for _ in 0..6 {
        let reply = worker.ask(limit).await?;
        if !reply.claimed.is_empty() {
            return Ok(reply);
        }
        assert_eq!(reply.next_due, Some(Duration::ZERO));
    }
    anyhow::bail!("nothing is claimed, though jobs are due")
}

#[track_caller]
fn assert_due_in(reply: &Reply, delay: Duration) {
    let close = reply.next_due.is_some_and(|next| (delay - HOUR / 2..=delay).contains(&next));
    assert!(close, "next_due is {:?} instead of about {delay:?}", reply.next_due);
}

async fn next_due_is_the_first_scheduled_job_of_the_wanted_queues(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let mut elsewhere = delayed(HOUR);
    elsewhere.queue = OTHER_QUEUE.into();
    store.add([elsewhere, job(), job()]).await?;
    assert_eq!(worker.ask(1).await?.next_due, None);

    let mut urgent = delayed(3 * HOUR);
    urgent.priority = 1;
    store.add([urgent, delayed(2 * HOUR)]).await?;
    assert_due_in(&worker.ask(10).await?, 2 * HOUR);
    let both = vec![want(QUEUE, 1), want(OTHER_QUEUE, 1)];
    assert_due_in(&worker.send(|exchange| exchange.wants = both).await?, HOUR);
    assert_eq!(worker.send(|_| {}).await?.next_due, None);
    Ok(())
}

async fn next_due_covers_a_retry_in_the_same_exchange(fixture: &Fixture) -> Result<()> {
    let (worker, [claim]) = Store::open(fixture).await?.busy_worker().await?;
    let reply = worker.send(|exchange| {
        exchange.settlements = vec![settlement(&claim, Next::Schedule(HOUR))];
        exchange.wants = vec![want(QUEUE, 1)];
    });
    assert_due_in(&reply.await?, HOUR);
    Ok(())
}
