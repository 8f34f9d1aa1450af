//! At most so many jobs of a key are in progress, and the rest wait in order.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use super::support::*;

cases! {
    jobs_over_the_limit_wait_for_the_key,
    the_line_is_in_order_of_arrival_alone,
    a_key_spans_queues_and_no_other_key,
    the_first_in_line_goes_by_its_own_limit,
    a_waiting_job_that_ends_gives_up_its_place_but_frees_no_slot,
    order_is_kept_through_requeues_retries_and_rescue,
    every_way_of_ending_frees_one_slot,
    a_running_job_that_is_to_be_cancelled_keeps_its_slot,
    repeated_calls_take_and_free_no_second_slot,
    a_job_is_let_through_with_its_due_time_and_holds_its_slot,
    the_exchange_that_frees_a_slot_can_claim_the_next_job,
    a_job_that_is_let_through_wakes_its_own_queue,
    a_long_line_does_not_starve_other_jobs,
    a_line_that_opens_wide_is_let_through_in_the_end,
    an_enqueue_that_races_the_end_of_the_line_is_not_stranded,
    concurrent_workers_and_enqueuers_keep_limits_and_order,
}

fn line<const N: usize>(limit: u32) -> [NewJob; N] {
    [(); N].map(|()| job().key("k", limit))
}

async fn jobs_over_the_limit_wait_for_the_key(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let all = store.admit(line::<4>(2)).await?;
    assert_eq!(store.sorted_counts().await?, [count(QUEUE, Waiting, 2), count(QUEUE, Ready, 2)]);
    assert_eq!(store.waiting_for(all[2]).await?, Some(WaitingFor::Key));
    assert_eq!(store.read(all[2]).await?.key, Some(Key { name: "k".into(), limit: 2 }));
    let held = worker.claim(9).await?;
    assert_eq!(ids(&held), all[..2]);
    worker.end([complete(&held[1])]).await?;
    assert_eq!(store.states(all).await?, [Running, Completed, Ready, Waiting]);
    assert_eq!(store.waiting_for(all[2]).await?, None);
    Ok(())
}

async fn the_line_is_in_order_of_arrival_alone(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let mut batch = line::<6>(1);
    batch.reverse();
    for (index, job) in (0..).zip(&mut batch) {
        (job.priority, job.due) = (index, Due::At(100 - i64::from(index)));
    }
    let all = [store.add(&batch[..3]).await?, store.add(&batch[3..]).await?].concat();
    assert_eq!(store.worker().await?.drain(HOUR).await?, all);
    Ok(())
}

async fn a_key_spans_queues_and_no_other_key(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let names = ["k", "K", "k ", "k:waiting", "{k}", "'\"\\%🦀"];
    let first = store.admit(names.map(|name| job().key(name, 1))).await?;
    let second = store.admit(names.map(|name| job().key(name, 1).queue(OTHER_QUEUE))).await?;
    assert_eq!(store.states(first).await?, [Ready; 6]);
    assert_eq!(store.states(second).await?, [Waiting; 6]);
    store.worker().await?.drain(HOUR).await?;
    assert_eq!(store.states(second).await?, [Ready; 6]);
    Ok(())
}

async fn the_first_in_line_goes_by_its_own_limit(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let all = store.admit([1, 2, 1, 3, 3, 3].map(|limit| job().key("k", limit))).await?;
    assert_eq!(store.states(all).await?, [Ready, Ready, Waiting, Waiting, Waiting, Waiting]);
    store.must(CANCEL, all[0]).await?;
    assert_eq!(store.state(all[2]).await?, Waiting);
    store.must(CANCEL, all[1]).await?;
    assert_eq!(store.states(all).await?[2..], [Ready, Ready, Ready, Waiting]);
    Ok(())
}

async fn a_waiting_job_that_ends_gives_up_its_place_but_frees_no_slot(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let all = store.admit([1, 1, 1, 1, 2, 2].map(|limit| job().key("k", limit))).await?;
    store.must(CANCEL, all[1]).await?;
    store.must(Action::Delete, all[2]).await?;
    store.must(Action::Delete, all[1]).await?;
    assert_eq!(store.states([all[3], all[4]]).await?, [Waiting, Waiting]);
    // Those behind it had only its lower limit in their way.
    store.must(CANCEL, all[3]).await?;
    assert_eq!(store.states([all[0], all[4], all[5]]).await?, [Ready, Ready, Waiting]);
    Ok(())
}

async fn order_is_kept_through_requeues_retries_and_rescue(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, rescuer) = (store.worker().await?, store.rescuer().await?);
    let [first, second] = store.admit(line(1)).await?;
    for next in [Next::Requeue, Next::Schedule(Duration::ZERO), Next::Schedule(HOUR)] {
        let held = worker.claim(9).await?;
        assert_eq!(ids(&held), [first]);
        worker.end([settlement(&held[0], next)]).await?;
    }
    assert_eq!(worker.claim(9).await?, []);
    store.must(Action::Reschedule(Due::At(0)), first).await?;
    assert_eq!(ids(&worker.claim(9).await?), [first]);
    let orphans = rescuer.rescue_others(BATCH).await?;
    assert_eq!(rescuer.claim(9).await?, []);
    rescuer.hand_back(&orphans).await?;
    assert_eq!(store.state(second).await?, Waiting);
    assert_eq!(rescuer.drain(HOUR).await?, [first, second]);
    Ok(())
}

async fn every_way_of_ending_frees_one_slot(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for ending in Ending::ALL {
        let key = format!("{ending:?}");
        let first = job().key(&key, 1).unique(1).queue(LAST_QUEUE);
        let [_, a, b] =
            store.admit([first.clone(), job().key(&key, 1), job().key(&key, 1)]).await?;
        ending.end(&store, &worker, &first, Duration::ZERO).await?;
        assert_eq!(store.states([a, b]).await?, [Ready, Waiting], "after {ending:?}");
        worker.prune_all().await?;
        assert_eq!(store.state(b).await?, Waiting, "pruned after {ending:?}");
    }
    Ok(())
}

async fn a_running_job_that_is_to_be_cancelled_keeps_its_slot(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [first, second] = store.admit(line(1)).await?;
    let [_held] = worker.take().await?;
    store.must(CANCEL, first).await?;
    assert_eq!(store.state(second).await?, Waiting);
    Ok(())
}

async fn repeated_calls_take_and_free_no_second_slot(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let batch = line::<3>(1);
    store.admit(batch.clone()).await?;
    let all = store.admit(batch).await?;
    let [held] = worker.take().await?;
    let exchange = worker.prepare(|ask| ask.settlements.push(complete(&held)));
    worker.exchange(exchange.clone()).await?;
    worker.exchange(exchange).await?;
    worker.send(|ask| ask.settlements.push(complete(&held))).await?;
    store.must(Action::Delete, held.job).await?;
    assert_eq!(store.states([all[1], all[2]]).await?, [Ready, Waiting]);
    assert_eq!(worker.drain(HOUR).await?, all[1..]);
    assert_eq!(store.states(store.admit(line(1)).await?).await?, [Ready]);
    Ok(())
}

async fn a_job_is_let_through_with_its_due_time_and_holds_its_slot(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [a, b, c] = line(1);
    let [first, later, last] = store.admit([a, b.later(), c]).await?;
    let due_at = store.read(later).await?.due_at;
    let reply = worker.ask(9).await?;
    assert_eq!((ids(&claims(&reply)), reply.next_due), (vec![first], None));
    worker.end(claims(&reply).iter().map(complete)).await?;
    assert_eq!(store.states([later, last]).await?, [Scheduled, Waiting]);
    assert_eq!(store.read(later).await?.due_at, due_at);
    assert!(worker.ask(1).await?.next_due.is_some());
    Ok(())
}

async fn the_exchange_that_frees_a_slot_can_claim_the_next_job(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let all = store.admit(line::<7>(3)).await?;
    let ends = worker.claim(9).await?.iter().map(complete).collect();
    let reply = worker.send(|ask| (ask.settlements, ask.wants) = (ends, vec![want(QUEUE, 9)]));
    assert_eq!(ids(&claims(&reply.await?)), all[3..6]);
    Ok(())
}

async fn a_job_that_is_let_through_wakes_its_own_queue(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let owner = store.worker().await?;
    let [a, b, c] = line(1);
    let [_, second, _] = store.admit([a, b.queue("far"), c.queue("far")]).await?;
    let [held] = owner.take().await?;
    let other = Store::open(fixture).await?;
    let far = other.worker_with(|info| info.queues = vec!["far".into()]).await?;
    wakes_for(&far, "far", owner.end([complete(&held)])).await?;
    wakes_for(&far, "far", store.must(CANCEL, second)).await
}

async fn a_long_line_does_not_starve_other_jobs(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let long = store.add(many(3000, |_| job().key("long", 1))).await?;
    let [keyed, plain] = store.admit([job().key("short", 1), job()]).await?;
    assert_eq!(ids(&store.worker().await?.claim(3).await?), [long[0], keyed, plain]);
    Ok(())
}

async fn a_line_that_opens_wide_is_let_through_in_the_end(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [_, narrow] = store.admit(line(1)).await?;
    store.add(many(2300, |_| job().key("k", 5000))).await?;
    store.must(Action::Delete, narrow).await?;
    worker.unblock_all().await?;
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 2301)]);
    Ok(())
}

async fn an_enqueue_that_races_the_end_of_the_line_is_not_stranded(
    fixture: &Fixture,
) -> Result<()> {
    let (store, other) = (Store::open(fixture).await?, Store::open(fixture).await?);
    let worker = other.worker().await?;
    let [mut last] = store.admit(line(1)).await?;
    for _ in 0..30 {
        let held = worker.claim(9).await?;
        assert_eq!(ids(&held), [last]);
        ([last], ()) = tokio::try_join!(store.admit(line(1)), worker.end([complete(&held[0])]))?;
    }
    Ok(())
}

async fn concurrent_workers_and_enqueuers_keep_limits_and_order(fixture: &Fixture) -> Result<()> {
    const KEYS: [(&str, u32); 3] = [("a", 1), ("b", 1), ("c", 2)];
    const ROUNDS: usize = 15;
    let (stores, workers) = (clients(fixture, 2).await?, fleet(fixture, 3).await?);
    let enqueue = async |(enqueuer, store): (usize, &Store)| {
        for _ in 0..ROUNDS {
            let mut batch = many(KEYS.len(), |key| {
                job_with(|job| job.args = format!("[{key},{enqueuer}]"))
                    .key(KEYS[key].0, KEYS[key].1)
            });
            // Keys taken in opposite orders must not deadlock.
            if enqueuer == 1 {
                batch.reverse();
            }
            store.add(batch).await?;
        }
        anyhow::Ok(())
    };
    let key_of = |job: &ClaimedJob| usize::from(job.args.as_bytes()[1] - b'0');
    let (running, last) = (RefCell::new([0; KEYS.len()]), RefCell::new(HashMap::new()));
    let started = |job: &ClaimedJob| {
        let (key, (name, limit)) = (key_of(job), KEYS[key_of(job)]);
        running.borrow_mut()[key] += 1;
        assert!(running.borrow()[key] <= limit, "too many jobs of {name} are running");
        let before = last.borrow_mut().insert(job.args.clone(), job.claim.job);
        assert!(limit > 1 || before < Some(job.claim.job), "{name} is out of order");
    };
    let ending = |job: &ClaimedJob| running.borrow_mut()[key_of(job)] -= 1;
    let work = work_together(&workers, stores.len() * ROUNDS * KEYS.len(), started, ending);
    tokio::try_join!(work, try_join_all(stores.iter().enumerate().map(enqueue))).map(drop)
}
