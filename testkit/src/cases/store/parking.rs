//! Jobs that are parked until a time or a message.

use super::support::*;

cases! {
    a_parked_job_is_scheduled_and_keeps_its_keys,
    only_a_message_beyond_a_mark_wakes_it,
    a_message_that_came_first_wakes_it_at_once,
    its_time_wakes_it_too,
    marks_do_not_outlast_a_claim_or_an_end,
    a_cancel_ends_a_job_that_is_parked_or_about_to_be,
    a_woken_job_is_claimed_like_any_of_its_tenant,
    a_message_wakes_the_workers,
    no_race_of_a_message_and_a_settlement_loses_a_wake_up,
}

async fn a_parked_job_is_scheduled_and_keeps_its_keys(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [id, next] = store.admit([job().unique(1).key("k", 1), job().key("k", 1)]).await?;
    let worker = store.worker().await?;
    let [claim] = worker.take().await?;
    let history = Some("[1]".to_owned());
    let parking = Settlement { tally: tally(), history, ..park(&claim, [mark("a", 0)]) };
    let exchange = worker.prepare(|ask| ask.settlements = vec![parking.clone()]);
    for _ in 0..2 {
        accepted(&worker.exchange(exchange.clone()).await?.refusals)?;
    }
    let parked = store.read(id).await?;
    assert_eq!((parked.state, parked.due_at, parked.worker), (Scheduled, FAR, None));
    assert_eq!((parked.tally, parked.history), (tally(), parking.history.clone()));
    assert_eq!(
        store.sorted_counts().await?,
        [count(QUEUE, Waiting, 1), count(QUEUE, Scheduled, 1)]
    );
    assert_eq!(store.meets(&job().unique(1)).await?, Some(id));
    assert_eq!(store.state(next).await?, Waiting);
    assert_eq!(worker.send(|ask| ask.settlements = vec![parking]).await?.refusals.stale, [id]);
    assert!(worker.leave(1).await?.is_empty());
    Ok(())
}

async fn only_a_message_beyond_a_mark_wakes_it(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [claim, other, sleeper]) = store.busy_worker().await?;
    store.tell(claim.job, "a", "1").await?;
    let marks = [mark("a", 2), mark("b", 1)];
    worker.end([park(&claim, marks), park(&other, [mark("b", 0)]), park(&sleeper, [])]).await?;
    store.tell(sleeper.job, "a", "1").await?;
    for name in ["a", "b", "c"] {
        store.tell(claim.job, name, "1").await?;
        assert_eq!(store.read(claim.job).await?.due_at, FAR);
    }
    let before = store.now().await?;
    store.tell(claim.job, "b", "1").await?;
    let woken = store.read(claim.job).await?;
    assert!((before..=store.now().await?).contains(&woken.due_at), "{woken:?}");
    assert_eq!(woken.state, Ready);
    assert_eq!(ids(&worker.claim(9).await?), [claim.job]);
    Ok(())
}

async fn a_message_that_came_first_wakes_it_at_once(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [claim]) = store.busy_worker().await?;
    store.tell(claim.job, "b", "1").await?;
    let reply = worker.send(|ask| {
        ask.settlements = vec![park(&claim, [mark("a", 0), mark("b", 0)])];
        ask.wants = vec![want(QUEUE, 1)];
    });
    assert_eq!(ids(&claims(&reply.await?)), [claim.job]);
    Ok(())
}

async fn its_time_wakes_it_too(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [claim, past]) = store.busy_worker().await?;
    let until = |until| Next::Park { until, marks: vec![mark("a", 0)] };
    let soon = store.now().await? + 50;
    worker.end([settlement(&claim, until(soon)), settlement(&past, until(1000))]).await?;
    worker.let_pass(ms(50)).await?;
    store.tell(past.job, "a", "1").await?;
    assert_eq!(
        [store.read(claim.job).await?.due_at, store.read(past.job).await?.due_at],
        [soon, 1000]
    );
    assert_eq!(ids(&worker.claim(9).await?), [past.job, claim.job]);
    Ok(())
}

async fn marks_do_not_outlast_a_claim_or_an_end(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [retried, parked, ended, moved]) = store.busy_worker().await?;
    worker
        .end([&retried, &parked, &ended, &moved].map(|claim| park(claim, [mark("a", 0)])))
        .await?;
    for claim in [&retried, &parked] {
        store.must(Action::Reschedule(Due::At(1000)), claim.job).await?;
    }
    let [retried, parked] = worker.take().await?;
    worker.end([settlement(&retried, Next::Schedule(HOUR)), park(&parked, [mark("b", 0)])]).await?;
    store.must(CANCEL, ended.job).await?;
    store.must(Action::Retry, ended.job).await?;
    for claim in [&ended, &moved] {
        store.must(Action::Reschedule(Due::After(HOUR)), claim.job).await?;
    }
    let all = [retried.job, parked.job, ended.job, moved.job];
    for id in all {
        store.tell(id, "a", "1").await?;
    }
    assert_eq!(store.states(all).await?, [Scheduled, Scheduled, Scheduled, Ready]);
    Ok(())
}

async fn a_cancel_ends_a_job_that_is_parked_or_about_to_be(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [before, after]) = store.busy_worker().await?;
    store.must(CANCEL, before.job).await?;
    store.tell(before.job, "a", "1").await?;
    worker.end([&before, &after].map(|claim| park(claim, [mark("a", 0)]))).await?;
    store.must(CANCEL, after.job).await?;
    for claim in [before, after] {
        assert_eq!(store.cause(claim.job).await?, CancelCause::Requested);
    }
    Ok(())
}

async fn a_woken_job_is_claimed_like_any_of_its_tenant(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [id] = store.admit([job().tenant("acme").priority(3)]).await?;
    let worker = store.worker().await?;
    let [claim] = worker.take().await?;
    worker.end([park(&claim, [mark("a", 0)])]).await?;
    let pause = |paused| QueueSetting::Tenant("acme".into(), TenantSetting::Paused(paused));
    store.configure(QUEUE, pause(true)).await?;
    store.tell(id, "a", "1").await?;
    assert!(worker.claim(9).await?.is_empty());
    store.configure(QUEUE, pause(false)).await?;
    assert_eq!(ids(&worker.claim(9).await?), [id]);
    Ok(())
}

async fn a_message_wakes_the_workers(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [claim]) = store.busy_worker().await?;
    worker.end([park(&claim, [mark("a", 0)])]).await?;
    wakes(&sleeper(fixture).await?, store.tell(claim.job, "a", "1")).await
}

async fn no_race_of_a_message_and_a_settlement_loses_a_wake_up(fixture: &Fixture) -> Result<()> {
    let (store, sender) = (Store::open(fixture).await?, Store::open(fixture).await?);
    let (worker, [mut claim]) = store.busy_worker().await?;
    for round in 0..150 {
        let exchange =
            worker.prepare(|ask| ask.settlements = vec![park(&claim, [mark("a", round)])]);
        let settle = async {
            let reply = worker.exchange(exchange.clone()).await?;
            worker.settle_locked(&exchange, &reply).await
        };
        let send = sender.tell(claim.job, "a", "1");
        match round % 2 {
            0 => tokio::try_join!(settle, send)?,
            _ => tokio::try_join!(send, settle)?,
        };
        [claim] = worker.take().await.with_context(|| format!("round {round}"))?;
    }
    Ok(())
}
