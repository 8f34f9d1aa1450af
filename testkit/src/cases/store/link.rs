//! Calls over a faulty link: late, unanswered, or cut off.
//!
//! A call that is to be held or left unanswered is first made once over a good link, so that what
//! meets the fault is the call itself and not a connection's set-up.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::time::{sleep, timeout};
use winddown_core::Error;

use super::support::*;
use crate::link::Link;

cases! {
    a_claim_whose_reply_was_lost_is_found_by_the_retry,
    a_claim_whose_reply_was_lost_is_found_by_leaving,
    a_claim_that_arrives_after_its_worker_has_left_strands_nothing,
    an_exchange_that_arrives_after_its_retry_changes_nothing,
    an_enqueue_that_arrives_after_its_job_has_run_changes_nothing,
    a_heartbeat_does_not_wait_behind_other_calls,
    no_call_waits_behind_one_that_was_dropped,
    a_slow_reply_never_answers_a_later_call,
    calls_fail_as_unavailable_while_the_link_is_cut_and_then_recover,
    calls_recover_after_a_silence,
}

/// Long enough for a call to be sent.
const MOMENT: Duration = Duration::from_millis(100);

/// A direct store, a link, and a worker behind the link.
async fn linked(fixture: &Fixture) -> Result<(Store, Link, Worker)> {
    let (store, link) = (Store::open(fixture).await?, Link::new(fixture).await?);
    let worker = Store(link.store.clone()).worker().await?;
    worker.ask(1).await?;
    Ok((store, link, worker))
}

/// Drives a call that cannot be answered until `done`, and then lets go of it.
async fn unanswered(
    call: impl Future<Output: Debug>,
    done: impl Future<Output = Result<()>>,
) -> Result<()> {
    tokio::select! {
        biased;
        answer = call => bail!("a call ended although the link let no answer through: {answer:?}"),
        result = done => result,
    }
}

/// Leaves a call held in the link, which then works again for everything else.
async fn hold(link: &Link, call: impl Future<Output: Debug>) -> Result<()> {
    link.hold_requests();
    let held = async {
        soon("the call to be held", link.holding()).await?;
        sleep(MOMENT).await;
        Ok(())
    };
    unanswered(call, held).await?;
    link.heal();
    Ok(())
}

/// Makes a claim that the store applies, and whose reply is lost.
async fn lose_claim(store: &Store, link: &Link, worker: &Worker) -> Result<Arc<Exchange>> {
    let first = store.add(jobs(3)).await?[0];
    let exchange = worker.prepare_claim(2);
    link.drop_replies();
    let claimed = async || Ok(store.state(first).await? == Running);
    let claimed = until("the claim to be applied, which must take one round trip", claimed);
    unanswered(worker.exchange(exchange.clone()), claimed).await?;
    link.heal();
    Ok(exchange)
}

/// Retries as core would, with a deadline on each try.
async fn retry<T, F>(call: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = winddown_core::Result<T>>,
{
    let tries = async {
        let mut deadline = 2 * MOMENT;
        loop {
            match timeout(deadline, call()).await {
                Ok(Err(Error::Unavailable { .. })) => sleep(MOMENT / 10).await,
                Ok(result) => return Ok(result?),
                Err(_) => deadline += MOMENT,
            }
        }
    };
    soon("a retry to be answered", tries).await?
}

async fn a_claim_whose_reply_was_lost_is_found_by_the_retry(fixture: &Fixture) -> Result<()> {
    let (store, link, worker) = linked(fixture).await?;
    let exchange = lose_claim(&store, &link, &worker).await?;
    let reply = soon("the retry to be answered", worker.exchange(exchange)).await??;
    worker.end(claims(&reply).iter().map(complete)).await?;
    assert_eq!(store.sorted_counts().await?, [count(QUEUE, Ready, 1), count(QUEUE, Completed, 2)]);
    Ok(())
}

async fn a_claim_whose_reply_was_lost_is_found_by_leaving(fixture: &Fixture) -> Result<()> {
    let (store, link, worker) = linked(fixture).await?;
    lose_claim(&store, &link, &worker).await?;
    worker.hand_back(&soon("the worker to have left", worker.leave(BATCH)).await??).await?;
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 3)]);
    Ok(())
}

async fn a_claim_that_arrives_after_its_worker_has_left_strands_nothing(
    fixture: &Fixture,
) -> Result<()> {
    let (store, link, worker) = linked(fixture).await?;
    let id = store.add_one(job()).await?;
    hold(&link, worker.ask(1)).await?;
    assert_eq!(soon("the worker to have left", worker.leave(BATCH)).await??, []);
    soon("the held claim to be delivered", link.deliver()).await?;
    assert_eq!(ids(&store.worker().await?.claim(1).await?), [id]);
    Ok(())
}

async fn an_exchange_that_arrives_after_its_retry_changes_nothing(fixture: &Fixture) -> Result<()> {
    let (store, link, worker) = linked(fixture).await?;
    store.add(jobs(3)).await?;
    let [claim] = worker.take().await?;
    worker.save(entry(&claim, "0")).await?;
    let exchange = worker.prepare(|exchange| {
        exchange.entries = vec![entry(&claim, "1")];
        exchange.wants = vec![want(QUEUE, 1)];
    });
    hold(&link, worker.exchange(exchange.clone())).await?;
    soon("the retry to be answered", worker.exchange(exchange)).await??;
    worker.save(entry(&claim, "2")).await?;

    soon("the held exchange to be delivered", link.deliver()).await?;
    assert_eq!(store.read(claim.job).await?.journal, ["0", "1", "2"]);
    assert_eq!(store.sorted_counts().await?, [count(QUEUE, Ready, 1), count(QUEUE, Running, 2)]);
    Ok(())
}

async fn an_enqueue_that_arrives_after_its_job_has_run_changes_nothing(
    fixture: &Fixture,
) -> Result<()> {
    let (store, link) = (Store::open(fixture).await?, Link::new(fixture).await?);
    Store(link.store.clone()).add_one(job()).await?;
    let batch: Arc<[NewJob]> = jobs(1).into();
    hold(&link, link.store.enqueue(batch.clone())).await?;
    retry(|| link.store.enqueue(batch.clone())).await?;
    let worker = store.worker().await?;
    worker.end(worker.take::<2>().await?.iter().map(complete)).await?;

    soon("the held enqueue to be delivered", link.deliver()).await?;
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Completed, 2)]);
    Ok(())
}

async fn a_heartbeat_does_not_wait_behind_other_calls(fixture: &Fixture) -> Result<()> {
    let (_store, link, worker) = linked(fixture).await?;
    worker.is_live().await?;
    worker.prune(1).await?;
    let mut others = Box::pin(async { tokio::join!(worker.ask(1), worker.prune(1)) });
    hold(&link, &mut others).await?;
    let heartbeat = async { soon("a heartbeat to be answered", worker.is_live()).await?.map(drop) };
    // The other calls are still driven, as they would be in a worker.
    tokio::select! {
        biased;
        result = heartbeat => result,
        _ = others => bail!("calls were answered while they were held"),
    }
}

/// Makes every kind of call until it is answered, and checks that the worker is as it was.
async fn assert_recovers(link: &Link, worker: &Worker) -> Result<()> {
    let batch: Arc<[NewJob]> = jobs(1).into();
    let exchange = worker.prepare_claim(10);
    let (heartbeat, ..) = tokio::try_join!(
        retry(|| worker.heartbeat(0)),
        retry(|| worker.rescue(None, 1)),
        retry(|| link.store.enqueue(batch.clone())),
    )?;
    ensure!(heartbeat.live, "losing a connection was taken as proof of death");
    assert_eq!(ids(&claims(&retry(|| worker.exchange(exchange.clone())).await?)), [batch[0].id]);
    assert_eq!(retry(|| link.store.counts(&[])).await?, [count(QUEUE, Running, 1)]);
    Ok(())
}

async fn no_call_waits_behind_one_that_was_dropped(fixture: &Fixture) -> Result<()> {
    let (_store, link, worker) = linked(fixture).await?;
    tokio::try_join!(worker.heartbeat(0), worker.prune(1), link.store.counts(&[]))?;
    link.silence_existing();
    assert_recovers(&link, &worker).await
}

async fn a_slow_reply_never_answers_a_later_call(fixture: &Fixture) -> Result<()> {
    let (store, link, worker) = linked(fixture).await?;
    let all = store.add(jobs(2)).await?;
    link.store.job(all[0]).await?;
    let dropped = worker.prepare(|_| {});
    link.delay(MOMENT);
    drop_after(20_000, link.store.job(all[0])).await?;
    drop_after(20_000, worker.exchange(dropped)).await?;
    link.heal();
    assert_eq!(link.store.job(all[1]).await?.map(|job| job.id), Some(all[1]));
    assert_eq!(ids(&worker.claim(2).await?), all);
    Ok(())
}

async fn calls_fail_as_unavailable_while_the_link_is_cut_and_then_recover(
    fixture: &Fixture,
) -> Result<()> {
    /// A backend may go on trying to connect until its call is dropped.
    async fn fails<T: Debug>(call: impl Future<Output = winddown_core::Result<T>>) {
        let result = timeout(5 * MOMENT, call).await;
        assert!(matches!(result, Ok(Err(Error::Unavailable { .. })) | Err(_)), "{result:?}");
    }

    let (store, link, worker) = linked(fixture).await?;
    link.cut();
    // The first round meets closed connections, and the second cannot open new ones.
    for _ in 0..2 {
        tokio::join!(
            fails(link.store.counts(&[])),
            fails(worker.heartbeat(0)),
            fails(worker.exchange(worker.prepare(|_| {}))),
            fails(worker.prune(1)),
        );
    }
    store.rescuer().await?.rescue(None, 1).await?;
    link.heal();
    assert_recovers(&link, &worker).await
}

async fn calls_recover_after_a_silence(fixture: &Fixture) -> Result<()> {
    let (_store, link, worker) = linked(fixture).await?;
    link.silence();
    // The second round is dropped while it is opening new connections.
    for _ in 0..2 {
        let calls = async {
            tokio::try_join!(
                link.store.counts(&[]),
                worker.heartbeat(0),
                worker.exchange(worker.prepare(|_| {})),
                worker.prune(1),
            )
        };
        let result = timeout(MOMENT, calls).await;
        ensure!(!matches!(result, Ok(Ok(_))), "calls were answered over a silent link");
    }
    link.heal();
    assert_recovers(&link, &worker).await
}
