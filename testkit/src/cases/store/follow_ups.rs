//! The job that the store makes when another does not complete.

use std::time::Duration;

use super::support::*;

cases! {
    every_end_but_a_completion_makes_one_follow_up,
    it_is_made_from_its_fields_and_has_the_journal_and_history,
    ends_that_the_store_makes_are_followed_up,
    nothing_but_an_end_makes_one,
    each_failure_makes_its_own,
    a_tick_can_have_one,
    a_follow_up_wakes_the_workers_of_its_queue,
}

/// Completes the jobs of [`QUEUE`], which must all be follow-ups, and gives their reports.
async fn failures(store: &Store, worker: &Worker) -> Result<Vec<Report>> {
    let mut reports = Vec::new();
    for id in worker.drain(HOUR).await? {
        let mail = store.mail(id, FollowUp::FAILURE).await?;
        let [StoredMessage { report: Some(report), .. }] = mail[..] else {
            anyhow::bail!("job {id} has no single report: {mail:?}")
        };
        reports.push(report);
    }
    reports.sort_by_key(|report| report.job);
    Ok(reports)
}

fn doomed() -> NewJob {
    job().queue(LAST_QUEUE).followed_up()
}

async fn claim_doomed(worker: &Worker) -> Result<Claim> {
    let reply = worker.send(|ask| ask.wants = vec![want(LAST_QUEUE, 1)]).await?;
    claims(&reply).pop().context("the job was not there")
}

async fn every_end_but_a_completion_makes_one_follow_up(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for (number, ending) in Ending::ALL.into_iter().enumerate() {
        let job = doomed().unique(number);
        store.add([job.clone()]).await?;
        ending.end(&store, &worker, &job, Duration::ZERO).await?;
        let ready = store.list_all(query(|query| query.states = vec![Ready])).await?;
        worker.prune_all().await?;
        let told = failures(&store, &worker).await?;
        let expected = usize::from(ending != Ending::Complete);
        assert_eq!((ready.len(), told.len()), (expected, expected), "{ending:?}");
        assert!(told.iter().all(|told| ending.is_told_by(job.id, *told)), "{ending:?}: {told:?}");
    }
    Ok(())
}

async fn it_is_made_from_its_fields_and_has_the_journal_and_history(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let args = format!("[ \"é\\u0000{}\", {{}},\n1.0 ]", "x".repeat(20_000));
    let follow_up = FollowUp::builder().queue(QUEUE).kind("refund").args(&args).options("{ }");
    let follow_up = Box::new(follow_up.priority(-7).never_ahead(true).build());
    let doomed = doomed().tenant("acme").with(|job| job.follow_up = Some(follow_up.clone()));
    store.add([doomed.clone()]).await?;
    assert_eq!(store.read(doomed.id).await?.follow_up, Some(follow_up));
    let worker = store.worker_with(|info| info.kinds.push("refund".into())).await?;
    let claim = claim_doomed(&worker).await?;
    for text in ["[1,\n2]", "3"] {
        worker.save(entry(&claim, text)).await?;
    }
    let (history, before) = (Some("[4]".to_owned()), store.now().await?);
    worker.end([Settlement { history, tally: tally(), ..finish(&claim, Failed, HOUR) }]).await?;
    store.must(Action::Delete, doomed.id).await?;

    let [made] = &store.list_all(query(|query| query.tenant = Some("acme".into()))).await?[..]
    else {
        anyhow::bail!("the tenant has no single job")
    };
    assert_eq!(
        (&*made.queue, &*made.kind, made.priority, made.state),
        (QUEUE, "refund", -7, Ready)
    );
    assert_eq!((&made.args, made.options.as_deref()), (&args, Some("{ }")));
    assert_eq!((made.tally, &made.history, &made.follow_up), (Tally::default(), &None, &None));
    assert!(made.journal.is_empty() && made.caller.is_none() && made.due_at >= before, "{made:?}");
    assert_eq!(made.id.as_bytes()[6] >> 4, 7);
    let marks = [mark(FollowUp::JOURNAL, 0), mark(FollowUp::FAILURE, 0)];
    assert_eq!(store.texts(made.id, &marks, 9).await?, ["[4]", "[1,\n2]\n3"]);
    let ahead = Want { ahead: 1, ..want(QUEUE, 0) };
    assert!(worker.send(|ask| ask.wants = vec![ahead]).await?.claimed.is_empty());
    assert_eq!(worker.ask(1).await?.claimed[0].args, args);
    Ok(())
}

async fn ends_that_the_store_makes_are_followed_up(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [first] = store.admit([job().later()]).await?;
    let [dependant, child, late] = store
        .admit([doomed().after(&[first]), doomed().child_of(first), doomed().start_by(Due::At(1))])
        .await?;
    store.must(CANCEL, first).await?;
    let [stillborn] = store.admit([doomed().after(&[first])]).await?;
    let worker = store.worker().await?;
    worker.cancel_late(HOUR, 9).await?;
    let expected = [
        (dependant, CancelCause::Parent(first)),
        (child, CancelCause::Caller(first)),
        (late, CancelCause::TooLate),
        (stillborn, CancelCause::Parent(first)),
    ];
    let expected = expected.map(|(job, cause)| report(job, Cancelled, Some(cause)));
    assert_eq!(failures(&store, &worker).await?, expected);
    Ok(())
}

async fn nothing_but_an_end_makes_one(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [id] = store.admit([doomed().unique(1)]).await?;
    assert_eq!(store.meets(&doomed().unique(1)).await?, Some(id));
    let worker = store.worker().await?;
    for next in
        [Next::Requeue, Next::Schedule(Duration::ZERO), Next::Park { until: 1, marks: vec![] }]
    {
        worker.end([settlement(&claim_doomed(&worker).await?, next)]).await?;
    }
    let claim = claim_doomed(&worker).await?;
    store.must(CANCEL, id).await?;
    assert_eq!(store.sorted_counts().await?, [count(LAST_QUEUE, Running, 1)]);
    worker.end([complete(&claim)]).await?;
    store.must(Action::Delete, id).await?;
    assert_eq!(store.sorted_counts().await?, []);
    Ok(())
}

async fn each_failure_makes_its_own(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [id] = store.admit([doomed()]).await?;
    let worker = store.worker().await?;
    let claim = claim_doomed(&worker).await?;
    let exchange = worker.prepare(|ask| ask.settlements = vec![finish(&claim, Failed, HOUR)]);
    for _ in 0..2 {
        accepted(&worker.exchange(exchange.clone()).await?.refusals)?;
    }
    store.must(Action::RetryWith("1".into()), id).await?;
    assert!(!store.try_to(Action::RetryWith("2".into()), id).await?);
    store.must(CANCEL, id).await?;
    store.must(Action::RetryWith("3".into()), id).await?;
    assert_eq!(store.read(id).await?.journal, ["1", "3"]);
    store.must(Action::Delete, id).await?;
    let mut journals = Vec::new();
    for made in worker.drain(HOUR).await? {
        journals.push(store.texts(made, &[mark(FollowUp::JOURNAL, 0)], 9).await?);
    }
    assert_eq!(sorted(journals), [vec![], vec!["1"], vec!["1\n3"]]);
    Ok(())
}

async fn a_tick_can_have_one(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, nightly, tick) = (store.worker().await?, schedule("nightly", 1), doomed());
    store.put_schedule(&nightly).await?;
    assert_eq!(worker.fire(firing(&nightly, FAR, vec![tick.clone()])).await?, 1);
    store.must(Action::Delete, tick.id).await?;
    assert_eq!(failures(&store, &worker).await?, [report(tick.id, Cancelled, None)]);
    Ok(())
}

async fn a_follow_up_wakes_the_workers_of_its_queue(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add([doomed()]).await?;
    let worker = store.worker().await?;
    let claim = claim_doomed(&worker).await?;
    let idle =
        Store::open(fixture).await?.worker_with(|info| info.queues = vec![QUEUE.into()]).await?;
    wakes(&idle, worker.end([finish(&claim, Failed, HOUR)])).await
}
