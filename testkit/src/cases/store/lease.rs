//! Joining, and heartbeats.

use std::sync::mpsc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::support::*;

cases! {
    joining_starts_the_lease,
    a_heartbeat_renews_its_own_lease_and_no_other,
    a_lease_that_ran_out_is_good_until_it_is_rescued,
    a_heartbeat_does_not_revive_a_gone_worker,
    a_heartbeat_does_not_recreate_a_record,
    dropping_a_handle_leaves_its_jobs_to_be_rescued,
    a_handle_works_while_the_runtime_that_opened_the_store_is_blocked,
    a_rescue_spares_the_leases_that_are_longer_than_it_judges,
}

const MOMENT: Duration = Duration::from_millis(20);

async fn joining_starts_the_lease(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let rescuer = store.rescuer().await?;
    let before = rescuer.now().await?;
    let worker = store.worker().await?;
    let after = rescuer.now().await?;

    rescuer.rescue(Some(Expired::before(before + millis(HOUR))), 1).await?;
    ensure!(worker.send(|_| {}).await?.live, "the lease was shorter than asked for");
    rescuer.rescue(Some(Expired::before(after + millis(HOUR) + 1)), 1).await?;
    ensure!(!worker.is_live().await?, "the lease was longer than asked for");
    Ok(())
}

async fn a_heartbeat_renews_its_own_lease_and_no_other(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (beating, [kept]) = store.busy_worker().await?;
    let (_silent, lost) = store.busy_worker::<1>().await?;
    let rescuer = store.rescuer().await?;
    let before = rescuer.let_pass(MOMENT).await?;
    // A worker that is stopping needs its lease as much as any.
    ensure!(beating.heartbeat(1).await?.live, "a new worker is not live");
    let after = rescuer.now().await?;

    assert_eq!(
        orphaned(&rescuer.rescue(Some(Expired::before(before + millis(HOUR))), BATCH).await?),
        lost
    );
    let orphans = rescuer.rescue(Some(Expired::before(after + millis(HOUR) + 1)), BATCH).await?;
    ensure!(orphaned(&orphans).contains(&kept), "the lease was renewed for too long");
    Ok(())
}

async fn a_lease_that_ran_out_is_good_until_it_is_rescued(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add_one(job()).await?;
    let worker = store.worker_with(|info| info.lease = MOMENT).await?;
    let rescuer = store.rescuer().await?;
    let later = rescuer.let_pass(2 * MOMENT).await?;
    assert_eq!(rescuer.rescue(None, 1).await?, []);
    worker.take::<1>().await?;
    ensure!(worker.is_live().await?, "a heartbeat was refused before any rescue");
    assert_eq!(rescuer.rescue(Some(Expired::before(later)), 1).await?, []);
    Ok(())
}

async fn a_heartbeat_does_not_revive_a_gone_worker(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (gone, held) = store.busy_worker::<1>().await?;
    let rescuer = store.rescuer().await?;
    rescuer.rescue_others(1).await?;
    for _ in 0..2 {
        ensure!(!gone.is_live().await?, "a gone worker is live again");
    }
    assert_eq!(orphaned(&rescuer.rescue(None, 1).await?), held);
    Ok(())
}

async fn a_heartbeat_does_not_recreate_a_record(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add_one(job()).await?;
    let (left, rescued) = (store.worker().await?, store.worker().await?);
    left.leave(1).await?;
    let rescuer = store.rescuer().await?;
    rescuer.rescue_others(1).await?;

    let footprint = fixture.backend.footprint().await?;
    for worker in [&left, &rescued] {
        let before = rescuer.now().await?;
        let heartbeat = worker.heartbeat(1).await?;
        ensure!(!heartbeat.live && heartbeat.now >= before, "{heartbeat:?} after {before}");
        assert_eq!(worker.claim(1).await?, []);
    }
    ensure!(fixture.backend.footprint().await? <= footprint, "a deleted worker left a trace");
    Ok(())
}

async fn dropping_a_handle_leaves_its_jobs_to_be_rescued(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, held) = store.busy_worker::<1>().await?;
    drop(worker);
    let rescuer = store.rescuer().await?;
    assert_eq!(rescuer.claim(1).await?, []);
    let orphans = rescuer.rescue_others(BATCH).await?;
    assert_eq!(orphaned(&orphans), held);
    ensure!(!orphans[0].stopping, "a dropped handle was taken for a stop");
    Ok(())
}

async fn a_handle_works_while_the_runtime_that_opened_the_store_is_blocked(
    fixture: &Fixture,
) -> Result<()> {
    let (opened, store) = oneshot::channel();
    let (_unblock, blocked) = mpsc::channel::<()>();
    let open = (fixture.open)(fixture.backend.url());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            // Using the store leaves it with idle connections that belong to this runtime.
            let used = async {
                let store = Store(open.await?);
                store.add_one(job()).await?;
                anyhow::Ok(store)
            };
            if opened.send(used.await).is_ok() {
                _ = blocked.recv();
            }
        });
    });
    let (store, other) = (store.await??, Store::open(fixture).await?);

    let work = async {
        let worker = store.worker().await?;
        ensure!(worker.is_live().await?, "a new worker is not live");
        other.add_one(job()).await?;
        worker.wait().await;
        let [first, _second] = worker.take().await?;
        worker.end([complete(&first)]).await?;
        worker.rescue(None, 1).await?;
        worker.prune(1).await?;
        worker.hand_back(&worker.leave(1).await?).await
    };
    soon("the handle to have answered every call", work).await??;
    assert_eq!(other.sorted_counts().await?, [count(QUEUE, Ready, 1), count(QUEUE, Completed, 1)]);
    Ok(())
}

async fn a_rescue_spares_the_leases_that_are_longer_than_it_judges(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let rescuer = store.rescuer().await?;
    let (_worker, held) = store.busy_worker::<1>().await?;
    let before = rescuer.now().await? + millis(2 * HOUR);
    let judging = |longest_lease| Some(Expired { before, longest_lease, dead: Vec::new() });
    assert_eq!(rescuer.rescue(judging(HOUR - ms(1)), BATCH).await?, []);
    assert_eq!(orphaned(&rescuer.rescue(judging(HOUR), BATCH).await?), held);
    Ok(())
}
