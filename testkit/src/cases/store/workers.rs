//! What people can see of workers, and asking one to stop.

use std::sync::Arc;

use super::support::*;

cases! {
    a_worker_is_listed_as_it_joined,
    a_heartbeat_shows_as_a_renewal,
    a_record_counts_the_jobs_that_it_holds,
    a_record_keeps_its_highest_phase,
    a_gone_worker_is_neither_listed_nor_asked_to_stop,
    a_stop_request_reaches_every_heartbeat_of_that_worker,
    a_worker_that_was_only_asked_to_stop_is_not_stopping,
    a_worker_can_replace_its_details,
    an_audit_finds_where_the_store_and_the_worker_disagree,
}

async fn record(store: &Store, id: WorkerId) -> Result<StoredWorker> {
    let found = store.workers().await?.into_iter().find(|worker| worker.info.id == id);
    found.with_context(|| format!("worker {id} is not listed"))
}

async fn a_worker_is_listed_as_it_joined(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    assert_eq!(store.workers().await?, []);
    let info = WorkerInfo::builder()
        .id(WorkerId::generate())
        .name("hôte:1")
        .lease(HOUR + ms(1))
        .queues(vec!["z, {y}".into(), "a \"b\" \\".into()])
        .kinds(vec!["🦀".into(), "NULL".into()])
        .details(r#"{ "b": 1.0,"a":"\u0000" }"#)
        .build();
    let start = store.now().await?;
    let _handle = store.join(Arc::new(info.clone())).await?;
    let span = start..=store.now().await?;
    let worker = record(&store, info.id).await?;
    assert!(span.contains(&worker.joined_at) && span.contains(&worker.renewed_at), "{worker:?}");
    assert_eq!((worker.info, worker.phase, worker.jobs), (info, 0, 0));
    assert!(!worker.stop_requested);
    Ok(())
}

async fn a_heartbeat_shows_as_a_renewal(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let joined_at = record(&store, worker.id).await?.joined_at;
    let start = worker.let_pass(ms(5)).await?;
    worker.heartbeat(0).await?;
    let after = record(&store, worker.id).await?;
    assert_eq!(after.joined_at, joined_at);
    assert!((start..=store.now().await?).contains(&after.renewed_at), "{after:?}");
    Ok(())
}

async fn a_record_counts_the_jobs_that_it_holds(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [a, b, _]) = store.busy_worker().await?;
    let (other, [_, _]) = store.busy_worker().await?;
    assert_eq!(record(&store, worker.id).await?.jobs, 3);
    worker.end([complete(&a), requeue(&b)]).await?;
    assert_eq!(record(&store, worker.id).await?.jobs, 1);
    assert_eq!(record(&store, other.id).await?.jobs, 2);
    assert_eq!(store.read(b.job).await?.worker, None);
    Ok(())
}

async fn a_record_keeps_its_highest_phase(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, other) = (store.worker().await?, store.worker().await?);
    for (phase, highest) in [(0, 0), (1, 1), (0, 1), (3, 3), (2, 3)] {
        assert!(worker.heartbeat(phase).await?.live);
        assert_eq!(record(&store, worker.id).await?.phase, highest);
    }
    assert_eq!(record(&store, other.id).await?.phase, 0);
    Ok(())
}

async fn a_gone_worker_is_neither_listed_nor_asked_to_stop(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (left, [_held]) = store.busy_worker().await?;
    let (rescued, [_held]) = store.busy_worker().await?;
    let rescuer = store.rescuer().await?;
    left.leave(1).await?;
    rescuer.rescue_others(BATCH).await?;
    for id in [left.id, rescued.id, WorkerId::generate()] {
        assert!(!store.request_stop(id).await?);
    }
    let listed: Vec<_> = store.workers().await?.iter().map(|worker| worker.info.id).collect();
    assert_eq!(listed, [rescuer.id]);
    Ok(())
}

async fn a_stop_request_reaches_every_heartbeat_of_that_worker(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, other) = (store.worker().await?, store.worker().await?);
    assert!(!worker.heartbeat(0).await?.stop);
    assert!(store.request_stop(worker.id).await?);
    assert!(store.request_stop(worker.id).await?);
    for phase in [0, 0, 1] {
        let heartbeat = worker.heartbeat(phase).await?;
        assert!(heartbeat.stop && heartbeat.live);
    }
    assert!(!other.heartbeat(0).await?.stop);
    assert!(record(&store, worker.id).await?.stop_requested);
    assert!(!record(&store, other.id).await?.stop_requested);
    Ok(())
}

async fn a_worker_that_was_only_asked_to_stop_is_not_stopping(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    store.request_stop(worker.id).await?;
    store.add_one(job()).await?;
    let [_held] = worker.take().await?;
    let orphans = store.rescuer().await?.rescue_others(BATCH).await?;
    assert_eq!(orphans.iter().map(|orphan| orphan.stopping).collect::<Vec<_>>(), [false]);
    Ok(())
}

async fn a_worker_can_replace_its_details(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, other) = (store.worker().await?, store.worker().await?);
    worker.describe(r#"{"a":"'é\"'"}"#).await?;
    let workers = store.workers().await?;
    let details = |id| workers.iter().find(|w| w.info.id == id).map(|w| w.info.details.as_str());
    assert_eq!([details(worker.id), details(other.id)], [Some(r#"{"a":"'é\"'"}"#), Some("{}")]);
    worker.leave(1).await?;
    worker.describe("{}").await?;
    assert_eq!(store.workers().await?.len(), 1);
    Ok(())
}

async fn an_audit_finds_where_the_store_and_the_worker_disagree(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, held) = store.busy_worker::<103>().await?;
    let (_other, [elsewhere]) = store.busy_worker().await?;
    assert_eq!(worker.audit(&ids(&held)).await?, Audit::default());
    assert_eq!(worker.audit(&[]).await?.unknown.len(), 100);
    worker.end([complete(&held[0])]).await?;
    let believed = [ids(&held[..102]), vec![elsewhere.job]].concat();
    let Audit { missing, unknown } = worker.audit(&believed).await?;
    assert_eq!((sorted(missing), &unknown[..]), (vec![held[0].job, elsewhere.job], &held[102..]));
    Ok(())
}
