//! Queues' settings and backlogs, and pausing.

use super::support::*;

cases! {
    each_setting_is_changed_on_its_own,
    a_queue_is_listed_with_its_oldest_ready_job,
    nothing_is_claimed_from_a_paused_queue,
    a_pause_binds_workers_that_join_later,
    a_repeat_returns_jobs_claimed_before_a_setting_changed,
    changing_a_setting_wakes_the_queues_workers,
    only_the_queues_that_are_named_are_read_and_counted,
    the_kinds_that_are_ready_are_found_behind_any_backlog,
}

async fn queues(store: &Store) -> Result<Vec<StoredQueue>> {
    let mut queues = store.queues(&[]).await?;
    queues.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(queues)
}

async fn each_setting_is_changed_on_its_own(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let name = "a, b: {'c'} \"d\" \\ 🦀";
    let mut expected = StoredQueue::unused(name);
    for setting in [
        QueueSetting::Concurrency(Some(u32::MAX)),
        QueueSetting::Paused(true),
        QueueSetting::Rate(Some(Rate::new(100_000, 1000 * HOUR + ms(1)))),
        QueueSetting::Concurrency(Some(1)),
        QueueSetting::Concurrency(None),
        QueueSetting::Paused(false),
    ] {
        store.configure(name, setting.clone()).await?;
        match setting {
            QueueSetting::Paused(paused) => expected.paused = paused,
            QueueSetting::Concurrency(limit) => expected.concurrency = limit,
            QueueSetting::Rate(rate) => expected.rate = rate,
            other => unreachable!("{other:?}"),
        }
        assert_eq!(store.queues(&[]).await?, [expected.clone()]);
    }
    store.configure(name, QueueSetting::Rate(None)).await?;
    store.set(QueueSetting::Paused(false)).await?;
    assert_eq!(store.queues(&[]).await?, []);
    Ok(())
}

async fn a_queue_is_listed_with_its_oldest_ready_job(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let at = |time| job().due(Due::At(time));
    let [running] = store.admit([at(1)]).await?;
    let [_held] = worker.take().await?;
    store.admit([at(2).after(&[running]), job().later().queue("idle")]).await?;
    assert_eq!(store.queues(&[]).await?, []);

    // The oldest is not at the head of the queue, nor of the first one's kind.
    let oldest = at(3).with(|job| (job.priority, job.kind) = (-5, "other".into()));
    let due_soon = job().queue(OTHER_QUEUE).due(Due::After(ms(20)));
    let [oldest, _, _, due_soon] =
        store.admit([oldest, at(4), at(5).with(|job| job.priority = 5), due_soon]).await?;
    worker.let_pass(ms(20)).await?;
    let backlog =
        |name: &str, time| StoredQueue { oldest_ready: Some(time), ..StoredQueue::unused(name) };
    let other = backlog(OTHER_QUEUE, store.read(due_soon).await?.due_at);
    assert_eq!(queues(&store).await?, [backlog(QUEUE, 3), other.clone()]);
    store.must(CANCEL, oldest).await?;
    assert_eq!(queues(&store).await?, [backlog(QUEUE, 4), other]);
    Ok(())
}

async fn nothing_is_claimed_from_a_paused_queue(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [suspect, finishing]) = store.busy_worker().await?;
    store.set(QueueSetting::Paused(true)).await?;
    let [ready, _, other] = store.admit([job(), job().later(), job().queue(OTHER_QUEUE)]).await?;
    let mut end = requeue(&suspect);
    end.suspect = true;
    worker.end([end, complete(&finishing)]).await?;
    let ask = |ask: &mut Exchange| {
        (ask.wants, ask.take_suspect) = (vec![want(QUEUE, 9), want(OTHER_QUEUE, 9)], true);
    };
    let reply = worker.send(ask).await?;
    assert_eq!((ids(&claims(&reply)), reply.next_due), (vec![other], None));
    assert_eq!(store.states([ready, finishing.job]).await?, [Ready, Completed]);

    store.set(QueueSetting::Paused(false)).await?;
    let reply = worker.send(ask).await?;
    assert_eq!(ids(&claims(&reply)), [suspect.job, ready]);
    assert!(reply.next_due.is_some());
    Ok(())
}

async fn a_pause_binds_workers_that_join_later(fixture: &Fixture) -> Result<()> {
    Store::open(fixture).await?.set(QueueSetting::Paused(true)).await?;
    let store = Store::open(fixture).await?;
    store.add_one(job()).await?;
    assert_eq!(store.worker().await?.claim(1).await?, []);
    Ok(())
}

async fn a_repeat_returns_jobs_claimed_before_a_setting_changed(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let all = store.add(jobs(2)).await?;
    let exchange = worker.prepare_claim(2);
    worker.exchange(exchange.clone()).await?;
    store.set(QueueSetting::Concurrency(Some(1))).await?;
    store.set(QueueSetting::Paused(true)).await?;
    assert_eq!(sorted(ids(&claims(&worker.exchange(exchange).await?))), all);
    Ok(())
}

async fn changing_a_setting_wakes_the_queues_workers(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.set(QueueSetting::Paused(true)).await?;
    store.set(QueueSetting::Concurrency(Some(1))).await?;
    store.set(QueueSetting::Rate(Some(Rate::new(1, HOUR)))).await?;
    let worker = sleeper(fixture).await?;
    wakes(&worker, store.set(QueueSetting::Paused(false))).await?;
    wakes(&worker, store.set(QueueSetting::Concurrency(Some(2)))).await?;
    wakes(&worker, store.set(QueueSetting::Rate(None))).await
}

async fn only_the_queues_that_are_named_are_read_and_counted(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add([job(), job().queue(OTHER_QUEUE), job().queue("third").later()]).await?;
    store.configure("empty", QueueSetting::Paused(true)).await?;
    let names = [QUEUE, "third", "empty", "unknown"].map(String::from);
    let read = store.queues(&names).await?.into_iter().map(|queue| queue.name);
    assert_eq!(sorted(read.collect()), ["empty", QUEUE]);
    let expected = [count(QUEUE, Ready, 1), count("third", Scheduled, 1)];
    assert_eq!(sorted(store.counts(&names).await?), expected);
    Ok(())
}

async fn the_kinds_that_are_ready_are_found_behind_any_backlog(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let of = |kind: &str| job_with(|job| job.kind = kind.into());
    store.add([of("old"), of("due").due(Due::After(ms(20))), of("later").later()]).await?;
    store.add([of("elsewhere").queue(OTHER_QUEUE)]).await?;
    store.add(jobs(3 * BATCH)).await?;
    worker.let_pass(ms(20)).await?;
    let Kinds { names, complete } = store.kinds(QUEUE).await?;
    assert_eq!((sorted(names), complete), (["due", "old", KIND].map(String::from).to_vec(), true));
    assert_eq!(store.kinds("empty").await?, Kinds { names: Vec::new(), complete: true });
    Ok(())
}
