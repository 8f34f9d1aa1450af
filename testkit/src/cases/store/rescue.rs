//! The jobs of dead workers come back.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::support::*;

cases! {
    rescue_returns_a_dead_workers_jobs_as_they_are,
    rescue_spares_live_workers,
    a_rescued_worker_cannot_claim,
    every_expired_worker_is_marked_whatever_the_limit,
    another_worker_can_finish_a_rescue_in_batches,
    the_stopping_flag_stays_and_reaches_the_orphans,
    concurrent_rescuers_settle_each_job_once,
    a_claim_that_races_a_rescue_strands_nothing,
}

async fn rescue_returns_a_dead_workers_jobs_as_they_are(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add_one(job_with(|job| job.options = Some("[1]".into()))).await?;
    let dead = store.worker_with(|info| info.name = "elsewhere:7".into()).await?;
    let [first] = dead.take().await?;
    let mut end = requeue(&first);
    (end.tally, end.history) = (tally(), Some("[2]".into()));
    dead.end([end]).await?;
    let [claim] = dead.take().await?;
    let before = store.read(claim.job).await?;

    // A rescuer needs neither the job's queue nor its kind.
    let rescuer = store.worker_with(|info| {
        (info.lease, info.queues, info.kinds) = (24 * HOUR, vec!["q".into()], vec!["k".into()]);
    });
    let rescuer = rescuer.await?;
    let renewed_at = dead.now().await?;
    let orphan = Orphan {
        claim,
        worker_name: "elsewhere:7".into(),
        stopping: false,
        renewed_at,
        lease: HOUR,
    };
    let expected = [orphan];
    for _ in 0..2 {
        assert_eq!(rescuer.rescue_others(BATCH).await?, expected);
        assert_eq!(store.read(before.id).await?, before);
    }
    rescuer.hand_back(&expected).await?;
    assert_eq!(rescuer.rescue_others(BATCH).await?, []);
    assert_eq!(ids(&store.worker().await?.claim(1).await?), [before.id]);
    Ok(())
}

async fn rescue_spares_live_workers(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (busy, [claim]) = store.busy_worker().await?;
    let idle = store.worker().await?;
    busy.heartbeat(1).await?;
    for rescuer in [&store.rescuer().await?, &Store::open(fixture).await?.rescuer().await?, &busy] {
        for expired_before in [None, Some(rescuer.now().await?)] {
            assert_eq!(rescuer.rescue(expired_before.map(Expired::before), BATCH).await?, []);
        }
    }
    ensure!(busy.is_live().await? && idle.is_live().await?, "a live worker was marked gone");
    busy.end([complete(&claim)]).await
}

async fn a_rescued_worker_cannot_claim(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (holding, [_held]) = store.busy_worker().await?;
    let idle = store.worker().await?;
    store.rescuer().await?.rescue_others(BATCH).await?;
    let id = store.add_one(job()).await?;
    for worker in [&holding, &idle] {
        let reply = worker.ask(1).await?;
        assert_eq!((reply.live, reply.claimed), (false, vec![]));
    }
    assert_eq!(store.state(id).await?, Ready);
    Ok(())
}

async fn every_expired_worker_is_marked_whatever_the_limit(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let mut dead = Vec::new();
    for _ in 0..3 {
        dead.push(store.busy_worker::<2>().await?.0);
    }
    let rescuer = store.rescuer().await?;
    assert_eq!(rescuer.rescue_others(1).await?.len(), 1);
    for worker in &dead {
        ensure!(!worker.is_live().await?, "an expired worker was left live");
    }
    assert_eq!(rescuer.rescue(None, 5).await?.len(), 5);
    Ok(())
}

async fn another_worker_can_finish_a_rescue_in_batches(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add(jobs(2500)).await?;
    let dead = [store.worker().await?, store.worker().await?];
    for worker in [&dead[0], &dead[1], &dead[0]] {
        worker.claim(BATCH).await?;
    }
    // The first rescuer settles one batch, reads another, and goes no further.
    let first = store.rescuer().await?;
    first.hand_back(&first.rescue_others(BATCH).await?).await?;
    first.rescue_others(BATCH).await?;

    let second = Store::open(fixture).await?.rescuer().await?;
    for expected in [BATCH, 500, 0] {
        let orphans = second.rescue(None, BATCH).await?;
        assert_eq!(orphans.len(), expected);
        second.hand_back(&orphans).await?;
    }
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 2500)]);
    Ok(())
}

async fn the_stopping_flag_stays_and_reaches_the_orphans(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (stopping, [interrupted]) = store.busy_worker().await?;
    let (running, [crashed]) = store.busy_worker().await?;
    stopping.heartbeat(1).await?;
    stopping.heartbeat(0).await?;
    running.heartbeat(0).await?;
    let orphans = store.rescuer().await?.rescue_others(BATCH).await?;
    let flags = orphans.iter().map(|orphan| (orphan.claim.job, orphan.stopping));
    assert_eq!(sorted(flags.collect()), [(interrupted.job, true), (crashed.job, false)]);
    Ok(())
}

async fn concurrent_rescuers_settle_each_job_once(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (mut dead, mut all) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let (worker, held) = store.busy_worker::<100>().await?;
        dead.push(worker);
        all.extend(ids(&held));
    }
    let join = async |_| Store::open(fixture).await?.rescuer().await;
    let rescuers = try_join_all((0..3).map(join)).await?;
    let rescue = |rescuer: Worker| async move {
        let mut settled = Vec::new();
        loop {
            let mut orphans = orphaned(&rescuer.rescue_others(25).await?);
            if orphans.is_empty() {
                return anyhow::Ok(settled);
            }
            // Writes in different orders deadlock a store that locks as it goes.
            fastrand::Rng::with_seed(rescuer.id.as_bytes()[0].into()).shuffle(&mut orphans);
            let refusals = rescuer.settle(orphans.iter().map(requeue).collect()).await?;
            let applied =
                |id: &JobId| !refusals.stale.contains(id) && !refusals.locked.contains(id);
            settled.extend(ids(&orphans).into_iter().filter(applied));
        }
    };
    let settled = try_join_all(rescuers.into_iter().map(rescue).map(tokio::spawn)).await?;
    let settled = settled.into_iter().collect::<Result<Vec<_>>>()?.concat();
    ensure!(sorted(settled) == all, "a job was settled twice, or never");
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 300)]);
    Ok(())
}

async fn a_claim_that_races_a_rescue_strands_nothing(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.add(jobs(50)).await?;
    let rescuer = Store::open(fixture).await?.rescuer().await?;
    let expired_before = Some(rescuer.now().await? + millis(2 * HOUR));
    for round in 0..24 {
        let worker = store.worker().await?;
        worker.send(|_| {}).await?;
        // Each side in turn gets a head start, of a length that varies.
        let wait_turn = async |side| {
            let micros = if round % 2 == side { 1 << (round / 2) } else { 0 };
            let pause = move || std::thread::sleep(Duration::from_micros(micros));
            tokio::task::spawn_blocking(pause).await
        };
        let claim = async {
            wait_turn(0).await?;
            worker.claim(50).await
        };
        let rescue = async {
            wait_turn(1).await?;
            Ok(rescuer.rescue(expired_before.map(Expired::before), BATCH).await?)
        };
        let (claimed, _) = tokio::try_join!(claim, rescue)?;

        let orphans = rescuer.rescue(expired_before.map(Expired::before), BATCH).await?;
        assert_eq!(ids(&orphaned(&orphans)), ids(&claimed));
        rescuer.hand_back(&orphans).await?;
        assert_eq!(store.counts(&[]).await?, [count(QUEUE, Ready, 50)]);
    }
    Ok(())
}
