//! Children: their reports to their callers, and their callers' power to cancel them.

use std::time::Duration;

use super::support::*;

cases! {
    every_end_of_a_child_wakes_its_caller_with_a_report,
    a_report_wakes_the_workers_of_the_callers_queue,
    a_report_has_the_output_or_else_the_history,
    ends_that_the_store_makes_are_reported,
    only_the_first_end_counts,
    a_child_that_has_ended_is_never_stored_again,
    every_end_of_a_caller_cancels_the_children_that_are_not_detached,
    a_cancel_reaches_running_children_and_their_children,
    a_child_that_is_also_a_dependant_ends_once,
    a_child_of_a_caller_that_has_ended_is_cancelled_at_once,
    a_retried_caller_keeps_its_new_children,
    a_large_fan_out_wakes_its_caller_once_it_has_all_ended,
    no_race_of_a_childs_end_and_a_settlement_loses_a_wake_up,
    no_race_of_an_enqueue_and_a_cancel_spares_a_child,
}

/// A job that is parked until it has this many reports.
async fn caller(store: &Store, worker: &Worker, reports: u32) -> Result<JobId> {
    store.add([job()]).await?;
    let [claim] = worker.take().await?;
    worker.end([park(&claim, [mark(REPORTS, reports - 1)])]).await?;
    Ok(claim.job)
}

async fn every_end_of_a_child_wakes_its_caller_with_a_report(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for (number, ending) in Ending::ALL.into_iter().enumerate() {
        let id = caller(&store, &worker, 1).await?;
        let child = job().queue(LAST_QUEUE).unique(number).child_of(id);
        store.add([child.clone()]).await?;
        assert_eq!(store.read(child.id).await?.caller, Some(id));
        assert_eq!(store.state(id).await?, Scheduled);
        ending.end(&store, &worker, &child, Duration::ZERO).await?;
        worker.prune_all().await?;
        let reports = store.reports(id).await?;
        assert!(
            matches!(reports[..], [told] if ending.is_told_by(child.id, told)),
            "{ending:?}: {reports:?}"
        );
        assert_eq!(worker.drain(HOUR).await?, [id], "{ending:?}");
    }
    Ok(())
}

async fn a_report_wakes_the_workers_of_the_callers_queue(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let id = caller(&store, &worker, 1).await?;
    store.add([job().queue(LAST_QUEUE).child_of(id)]).await?;
    let reply = worker.send(|ask| ask.wants = vec![want(LAST_QUEUE, 1)]).await?;
    let idle =
        Store::open(fixture).await?.worker_with(|info| info.queues = vec![QUEUE.into()]).await?;
    wakes(&idle, worker.end(claims(&reply).iter().map(complete))).await
}

async fn a_report_has_the_output_or_else_the_history(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let id = store.add_one(job().later()).await?;
    store.add(many(4, |_| job().child_of(id))).await?;
    let worker = store.worker().await?;
    let held: [_; 4] = worker.take().await?;
    let ends = [(Completed, Some("[ 1 ]")), (Completed, None), (Failed, None), (Cancelled, None)];
    for (claim, (state, output)) in held.iter().zip(ends) {
        let next = match state {
            Cancelled => store.must(CANCEL, claim.job).await.map(|()| Next::Requeue)?,
            _ => Next::Finish { state, output: output.map(Into::into), keep: HOUR },
        };
        let history = Some(format!("[\"{state}\"]"));
        worker.end([Settlement { history, ..settlement(claim, next) }]).await?;
    }
    let mail = store.mail(id, REPORTS).await?;
    let texts = Vec::from_iter(mail.iter().map(|message| message.text.as_deref()));
    assert_eq!(texts, [Some("[ 1 ]"), None, Some("[\"failed\"]"), Some("[\"cancelled\"]")]);
    Ok(())
}

async fn ends_that_the_store_makes_are_reported(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [id, parent, holder] = store.admit([job().later(), job(), job().unique(1)]).await?;
    let [dependant, late] = store
        .admit([job().after(&[parent]).child_of(id), job().start_by(Due::At(1)).child_of(id)])
        .await?;
    store.must(CANCEL, parent).await?;
    store.worker().await?.cancel_late(HOUR, 9).await?;
    let [stillborn] = store.admit([job().after(&[parent]).child_of(id)]).await?;
    let duplicate = job().unique(1).child_of(id);
    assert_eq!(store.meets(&duplicate).await?, Some(holder));
    store.must(CANCEL, holder).await?;
    assert_eq!(store.meets(&duplicate).await?, None);
    assert!(store.job(duplicate.id).await?.is_none());
    let expected = [
        (dependant, CancelCause::Parent(parent)),
        (late, CancelCause::TooLate),
        (stillborn, CancelCause::Parent(parent)),
        (duplicate.id, CancelCause::Replaced(holder)),
    ];
    assert_eq!(
        store.reports(id).await?,
        expected.map(|(job, cause)| report(job, Cancelled, Some(cause)))
    );
    Ok(())
}

async fn only_the_first_end_counts(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let id = store.add_one(job().later()).await?;
    let children = store.admit([job().child_of(id), job().later().child_of(id)]).await?;
    for child in children {
        store.must(CANCEL, child).await?;
        store.must(Action::Retry, child).await?;
    }
    let worker = store.worker().await?;
    let [claim] = worker.take().await?;
    worker.end([complete(&claim)]).await?;
    store.must(CANCEL, id).await?;
    assert_eq!(store.states(children).await?, [Completed, Ready]);
    assert_eq!(store.read(children[1]).await?.caller, Some(id));
    let first_ends = children.map(|child| report(child, Cancelled, Some(CancelCause::Requested)));
    assert_eq!(store.reports(id).await?, first_ends);
    Ok(())
}

async fn a_child_that_has_ended_is_never_stored_again(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let id = store.add_one(job().later()).await?;
    let children = many(3, |_| job().child_of(id));
    let ids = store.add(children.clone()).await?;
    store.add(children.clone()).await?;
    store.must(Action::Delete, ids[0]).await?;
    let worker = store.worker().await?;
    assert_eq!(worker.drain(Duration::ZERO).await?, ids[1..]);
    worker.prune_all().await?;
    store.add(children).await?;
    assert_eq!(store.sorted_counts().await?, [count(QUEUE, Scheduled, 1)]);
    assert_eq!(sorted(store.reports(id).await?.iter().map(|told| told.job).collect()), ids);
    Ok(())
}

async fn every_end_of_a_caller_cancels_the_children_that_are_not_detached(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for (number, ending) in Ending::ALL.into_iter().enumerate() {
        let caller = job().queue(LAST_QUEUE).unique(number);
        store.add([caller.clone()]).await?;
        let child = || job().child_of(caller.id);
        let key = format!("key {number}");
        let [free, ready, later, in_line] = store
            .admit([
                child().detached().key(&key, 1),
                child(),
                child().later(),
                child().key(&key, 1),
            ])
            .await?;
        ending.end(&store, &worker, &caller, HOUR).await?;
        for id in [ready, later, in_line] {
            assert_eq!(store.cause(id).await?, CancelCause::Caller(caller.id), "{ending:?}");
        }
        assert_eq!(worker.drain(HOUR).await?, [free], "{ending:?}");
        let expected = if ending == Ending::Delete { 0 } else { 4 };
        assert_eq!(store.reports(caller.id).await?.len(), expected, "{ending:?}");
    }
    Ok(())
}

async fn a_cancel_reaches_running_children_and_their_children(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let id = store.add_one(job().later()).await?;
    let [running, finishing, parked] = store
        .admit([job().unique(1).child_of(id), job().child_of(id), job().later().child_of(id)])
        .await?;
    let worker = store.worker().await?;
    let held: [_; 2] = worker.take().await?;
    let below = store.admit([job().child_of(running), job().child_of(parked)]).await?;
    store.must(CANCEL, id).await?;
    assert_eq!(store.states([running, below[0]]).await?, [Running, Ready]);
    assert_eq!(store.cause(below[1]).await?, CancelCause::Caller(parked));
    assert_eq!(store.read(running).await?.cancel_cause, Some(CancelCause::Caller(id)));
    assert_eq!(sorted(worker.heartbeat(0).await?.cancelled), [running, finishing]);
    assert_eq!(store.meets(&job().later().unique(1)).await?, None);
    assert!(!store.try_to(CANCEL, running).await?);

    worker.end([requeue(&held[0]), complete(&held[1])]).await?;
    assert_eq!(store.cause(running).await?, CancelCause::Caller(id));
    assert_eq!(store.cause(below[0]).await?, CancelCause::Caller(running));
    let mut reports = store.reports(id).await?;
    reports.sort_by_key(|told| told.job);
    let cancelled = |job| report(job, Cancelled, Some(CancelCause::Caller(id)));
    assert_eq!(
        reports,
        [cancelled(running), report(finishing, Completed, None), cancelled(parked)]
    );
    Ok(())
}

async fn a_child_that_is_also_a_dependant_ends_once(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [id] = store.admit([job()]).await?;
    let child = || job().queue(LAST_QUEUE).child_of(id).followed_up();
    let first = child();
    let [first, on_caller, on_sibling, anyway] = store
        .admit([
            first.clone(),
            child().after(&[id]),
            child().after(&[first.id]),
            child().after_any_end_of(&[id]),
        ])
        .await?;
    store.must(CANCEL, id).await?;
    let mut ends = Vec::new();
    for (child, parent) in
        [(first, None), (on_caller, Some(id)), (on_sibling, Some(first)), (anyway, None)]
    {
        // Where two causes apply, either may be given.
        let cause = store.cause(child).await?;
        let allowed = [Some(CancelCause::Caller(id)), parent.map(CancelCause::Parent)];
        assert!(allowed.contains(&Some(cause)), "{cause:?} is none of {allowed:?}");
        ends.push(report(child, Cancelled, Some(cause)));
    }
    let mut reports = store.reports(id).await?;
    reports.sort_by_key(|told| told.job);
    assert_eq!(reports, ends);
    assert_eq!(store.worker().await?.drain(HOUR).await?.len(), ends.len());
    Ok(())
}

async fn a_child_of_a_caller_that_has_ended_is_cancelled_at_once(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [ended, parent] = store.admit([job(), job().later()]).await?;
    store.must(CANCEL, ended).await?;
    for id in [ended, JobId::generate()] {
        let tied = job().unique(1).key("k", 1).after(&[parent]).child_of(id);
        let [tied, free] = store.admit([tied, job().child_of(id).detached()]).await?;
        assert_eq!(store.cause(tied).await?, CancelCause::Caller(id));
        assert_eq!(store.state(free).await?, Ready);
    }
    assert_eq!(store.reports(ended).await?.len(), 1);
    Ok(())
}

async fn a_retried_caller_keeps_its_new_children(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let id = store.add_one(job().queue("callers")).await?;
    store.add(many(2500, |_| job().child_of(id))).await?;
    store.must(CANCEL, id).await?;
    store.must(Action::Retry, id).await?;
    let new = store.add(many(3, |_| job().child_of(id))).await?;
    let worker = store.worker().await?;
    worker.unblock_all().await?;
    assert_eq!(store.reports(id).await?.len(), 2500);
    assert_eq!(worker.drain(HOUR).await?, new);
    Ok(())
}

async fn a_large_fan_out_wakes_its_caller_once_it_has_all_ended(fixture: &Fixture) -> Result<()> {
    const CHILDREN: usize = 1500;
    let (store, workers) = (Store::open(fixture).await?, fleet(fixture, 3).await?);
    let id = caller(&store, &workers[0], CHILDREN as u32).await?;
    let mut children = store.add(many(CHILDREN - 1, |_| job().child_of(id))).await?;
    let last = store.add_one(job().later().child_of(id)).await?;
    try_join_all(workers.iter().map(|worker| worker.drain(Duration::ZERO))).await?;
    workers[0].unblock_all().await?;
    assert_eq!(store.state(id).await?, Scheduled);
    assert_eq!(store.mailbox(id, &[], 0).await?.counts, [mark(REPORTS, CHILDREN as u32 - 1)]);
    store.must(CANCEL, last).await?;
    children.push(last);
    assert_eq!(store.state(id).await?, Ready);
    assert_eq!(sorted(store.reports(id).await?.iter().map(|told| told.job).collect()), children);
    Ok(())
}

async fn no_race_of_a_childs_end_and_a_settlement_loses_a_wake_up(fixture: &Fixture) -> Result<()> {
    let (store, other) = (Store::open(fixture).await?, Store::open(fixture).await?.worker().await?);
    let (worker, [mut claim]) = store.busy_worker().await?;
    let settle = async |worker: &Worker, end| {
        let exchange = worker.prepare(|ask| ask.settlements = vec![end]);
        worker.settle_locked(&exchange, &worker.exchange(exchange.clone()).await?).await
    };
    for round in 0..100 {
        store.add([job().child_of(claim.job)]).await?;
        let [child] = other.take().await?;
        let parking = settle(&worker, park(&claim, [mark(REPORTS, round)]));
        let ending = settle(&other, complete(&child));
        match round % 2 {
            0 => tokio::try_join!(parking, ending)?,
            _ => tokio::try_join!(ending, parking)?,
        };
        worker.unblock_all().await?;
        [claim] = worker.take().await.with_context(|| format!("round {round}"))?;
    }
    Ok(())
}

async fn no_race_of_an_enqueue_and_a_cancel_spares_a_child(fixture: &Fixture) -> Result<()> {
    let (store, other) = (Store::open(fixture).await?, Store::open(fixture).await?);
    let worker = store.worker().await?;
    for round in 0..100 {
        let id = store.add_one(job()).await?;
        let child = job().child_of(id);
        let enqueue = async { store.add([child.clone()]).await.map(drop) };
        match round % 2 {
            0 => tokio::try_join!(enqueue, other.must(CANCEL, id))?,
            _ => tokio::try_join!(other.must(CANCEL, id), enqueue)?,
        };
        worker.unblock_all().await?;
        assert_eq!(store.cause(child.id).await?, CancelCause::Caller(id), "round {round}");
    }
    Ok(())
}
