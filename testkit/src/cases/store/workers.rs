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
    the_earliest_end_and_the_latest_quiet_count,
    a_worker_that_is_proved_dead_is_rescued_whatever_its_lease,
    an_exchange_can_claim_only_some_kinds,
    the_latest_stops_are_kept,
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
    assert!(!worker.requests.stop);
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
        assert!(!store.request(id, Request::Stop).await?);
    }
    let listed: Vec<_> = store.workers().await?.iter().map(|worker| worker.info.id).collect();
    assert_eq!(listed, [rescuer.id]);
    Ok(())
}

async fn a_stop_request_reaches_every_heartbeat_of_that_worker(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, other) = (store.worker().await?, store.worker().await?);
    assert!(!worker.heartbeat(0).await?.requests.stop);
    assert!(store.request(worker.id, Request::Stop).await?);
    assert!(store.request(worker.id, Request::Stop).await?);
    for phase in [0, 0, 1] {
        let heartbeat = worker.heartbeat(phase).await?;
        assert!(heartbeat.requests.stop && heartbeat.live);
    }
    assert!(!other.heartbeat(0).await?.requests.stop);
    assert!(record(&store, worker.id).await?.requests.stop);
    assert!(!record(&store, other.id).await?.requests.stop);
    Ok(())
}

async fn a_worker_that_was_only_asked_to_stop_is_not_stopping(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    store.request(worker.id, Request::Stop).await?;
    store.add_one(job()).await?;
    let [_held] = worker.take().await?;
    let orphans = store.rescuer().await?.rescue_others(BATCH).await?;
    assert_eq!(orphans.iter().map(|orphan| orphan.stopping).collect::<Vec<_>>(), [false]);
    Ok(())
}

async fn the_earliest_end_and_the_latest_quiet_count(fixture: &Fixture) -> Result<()> {
    use Request::{Quiet, Stop, StopAt};
    let store = Store::open(fixture).await?;
    let (worker, other) = (store.worker().await?, store.worker().await?);
    let (early, late) = (1 << 45, 1 << 46);
    for (request, stop, stop_at, quiet, quiet_requests) in [
        (Quiet(true), false, None, true, 1),
        (StopAt(late), false, Some(late), true, 1),
        (StopAt(early), false, Some(early), true, 1),
        (Quiet(false), false, Some(early), false, 2),
        (Stop, true, Some(early), false, 2),
        (StopAt(late), true, Some(early), false, 2),
        (Quiet(false), true, Some(early), false, 3),
    ] {
        assert!(store.request(worker.id, request).await?);
        let expected = Requests { stop, stop_at, quiet, quiet_requests };
        assert_eq!(worker.heartbeat(0).await?.requests, expected, "after {request:?}");
        assert_eq!(record(&store, worker.id).await?.requests, expected, "after {request:?}");
    }
    assert_eq!(other.heartbeat(0).await?.requests, Requests::default());
    Ok(())
}

async fn a_worker_that_is_proved_dead_is_rescued_whatever_its_lease(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (dead, [held]) = store.busy_worker().await?;
    let (live, [_]) = store.busy_worker().await?;
    let proved = Vec::from_iter((1..1000).map(|_| WorkerId::generate()).chain([dead.id]));
    for _ in 0..2 {
        let orphans = live.rescue(Some(Expired::only(proved.clone())), BATCH).await?;
        assert_eq!(
            Vec::from_iter(orphans.iter().map(|it| (&it.claim, it.stopping))),
            [(&held, false)]
        );
    }
    assert!(live.is_live().await? && !dead.is_live().await?);
    Ok(())
}

async fn an_exchange_can_claim_only_some_kinds(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker_with(|info| info.kinds = vec!["a".into(), "b".into()]).await?;
    for tenant in ["", "acme"] {
        let of = |kind: &str| NewJob { kind: kind.into(), tenant: tenant.into(), ..job() };
        let ids = store.add([of("a"), of("b"), of("a")]).await?;
        let narrow = |exchange: &mut Exchange| {
            exchange.wants.push(Want { queue: QUEUE.into(), limit: 3, ahead: 0 });
            exchange.kinds = Some(vec!["b".into()]);
        };
        let reply = worker.send(narrow).await?;
        assert_eq!(Vec::from_iter(reply.claimed.iter().map(|job| job.claim.job)), [ids[1]]);
        assert_eq!(reply.next_due, None);
        assert_eq!(worker.take().await?.map(|claim| claim.job), [ids[0], ids[2]]);
    }
    Ok(())
}

async fn the_latest_stops_are_kept(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    assert!(store.stops().await?.is_empty());
    worker.leave(1).await?;
    let odd = r#"{"é'\"\u0000": []}"#;
    for stop in ["b", "c", odd, "a"] {
        worker.add_stop(stop, 3).await?;
    }
    assert_eq!(store.stops().await?, ["a", odd, "c"]);
    worker.add_stop("d", 1).await?;
    assert_eq!(store.stops().await?, ["d"]);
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
