//! One server that forgets, restarts, fills up or falls silent.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::timeout;
use winddown_core::store::WorkerStore;
use winddown_core::{Client, Error, JobState};
use winddown_redis::RedisStore;
use winddown_testkit::Proxy;
use winddown_testkit::servers::Redis;

use crate::load::{Load, Nap, run_some, worker};
use crate::support::{
    PATIENCE, ask, claiming, completing, enqueue, exercise, join, port, refusal, tell, until,
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn work_goes_on_through_a_script_flush_and_a_restart() -> Result<()> {
    let redis = Redis::start(Redis::DURABLE)?;
    let load = Load::start(RedisStore::connect(&redis.url()).await?).await?;
    load.flows().await?;
    tell(&redis, "SCRIPT FLUSH")?;
    load.flows().await?;
    redis.server().restart()?;
    load.finish().await
}

/// A server that restarts from its last snapshot, if it has one.
async fn forgetful() -> Result<(Redis, RedisStore)> {
    let redis = Redis::start(&["appendonly no"])?;
    let store = RedisStore::builder(&redis.url()).accept_data_loss(true).connect().await?;
    Ok((redis, store))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_worker_joins_again_when_the_server_restarts_empty() -> Result<()> {
    let (redis, store) = forgetful().await?;
    let client = Client::new(store);
    let _worker = worker(&client).build()?.start().await?;
    run_some(&client).await?;
    redis.server().restart()?;
    run_some(&client).await
}

#[tokio::test]
async fn a_worker_whose_result_was_rolled_back_is_made_to_leave() -> Result<()> {
    for by_heartbeat in [true, false] {
        let (redis, store) = forgetful().await?;
        let (id, worker) = (enqueue(&store).await?, join(&store).await?);
        let claim = worker.exchange(claiming(1)).await?.claimed.remove(0).claim;
        tell(&redis, "SAVE")?;

        // The loss of an idle poll changes nothing.
        worker.exchange(claiming(2)).await?;
        redis.server().restart()?;
        until("it reconnects", async || Ok(worker.exchange(claiming(3)).await.is_ok())).await?;
        assert!(worker.exchange(completing(4, &claim)).await?.live);

        redis.server().restart()?;
        let told = async || match by_heartbeat {
            true => Ok(worker.heartbeat(0).await.is_ok_and(|heartbeat| !heartbeat.live)),
            false => Ok(worker.exchange(claiming(5)).await.is_ok_and(|reply| !reply.live)),
        };
        until("it is told that it is gone", told).await?;
        let rescuer = join(&RedisStore::connect(&redis.url()).await?).await?;
        let orphans = rescuer.rescue(None, 10).await?;
        assert_eq!(
            orphans.iter().map(|o| (o.claim.job, o.stopping)).collect::<Vec<_>>(),
            [(id, true)]
        );
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_full_server_refuses_jobs_whole_and_can_be_drained() -> Result<()> {
    let redis = Redis::start(&["maxmemory-policy noeviction"])?;
    let client = Client::new(RedisStore::connect(&redis.url()).await?);
    let batch = || client.enqueue_many((0..50).map(|_| Nap { padding: "x".repeat(20_000) }));
    tell(&redis, "CONFIG SET maxmemory 8mb")?;
    let mut stored = 0;
    let refused = loop {
        match batch().await {
            Ok(jobs) => stored += jobs.len() as u64,
            refused => break refused,
        }
        ensure!(stored < 2_000, "the server never filled");
    };
    assert!(matches!(refusal(refused, "out of memory")?, Error::Store { .. }));
    assert_eq!(client.counts().await?.total(JobState::Ready), stored);
    for key in ["jobs", "args"] {
        assert_eq!(ask::<u64>(&redis, &format!("HLEN {{winddown}}:{key}"))?, stored);
    }

    // So far over the limit that every step of draining runs on a full server.
    tell(&redis, "CONFIG SET maxmemory 1")?;
    tell(&redis, "SCRIPT FLUSH")?;
    let client = Client::new(RedisStore::connect(&redis.url()).await?);
    let _worker = worker(&client).keep_completed(Duration::ZERO).build()?.start().await?;
    until("all are pruned", async || Ok(!ask::<bool>(&redis, "EXISTS {winddown}:jobs")?)).await?;
    tell(&redis, "CONFIG SET maxmemory 8mb")?;
    batch().await?;
    Ok(())
}

#[tokio::test]
async fn a_call_does_not_wait_behind_one_that_was_dropped() -> Result<()> {
    let redis = Redis::start(&[])?;
    let proxy = Proxy::in_front_of(&redis.url())?;
    let store = RedisStore::connect(&proxy.url(&redis.url())?).await?;
    let worker = join(&store).await?;
    proxy.silence_existing();
    let calls = async || {
        let (job, heartbeat) = (enqueue(&store), worker.heartbeat(0));
        tokio::try_join!(job, heartbeat, worker.exchange(claiming(1)), worker.prune(1))
    };
    assert!(timeout(Duration::from_millis(50), calls()).await.is_err());
    assert!(timeout(PATIENCE, calls()).await??.1.live);
    Ok(())
}

/// A worker whose new connections go to the listener, which never answers. It waits long for them.
async fn join_before_silence(
    redis: &Redis,
    proxy: &Proxy,
) -> Result<(Box<dyn WorkerStore>, TcpListener)> {
    let url = proxy.url(&redis.url())?;
    let store = RedisStore::builder(&url).connect_timeout(10 * PATIENCE).connect().await?;
    let (worker, silent) = (join(&store).await?, TcpListener::bind("127.0.0.1:0")?);
    proxy.point_at(silent.local_addr()?)?;
    Ok((worker, silent))
}

#[tokio::test]
async fn a_connection_that_answers_after_a_dropped_call_is_used_again() -> Result<()> {
    let redis = Redis::start(&[])?;
    let proxy = Proxy::in_front_of(&redis.url())?;
    let (worker, _silent) = join_before_silence(&redis, &proxy).await?;
    proxy.silence();
    assert!(timeout(Duration::from_millis(50), worker.heartbeat(0)).await.is_err());
    proxy.heal();
    assert!(timeout(PATIENCE, worker.heartbeat(0)).await??.live);
    Ok(())
}

#[tokio::test]
async fn a_heartbeat_after_a_silence_waits_for_no_connection_that_the_silence_hit() -> Result<()> {
    let redis = Redis::start(&[])?;
    let proxy = Proxy::in_front_of(&redis.url())?;
    let (worker, _silent) = join_before_silence(&redis, &proxy).await?;
    proxy.silence_existing();
    // The second heartbeat is dropped while it connects.
    for _ in 0..2 {
        assert!(timeout(Duration::from_millis(50), worker.heartbeat(0)).await.is_err());
    }
    proxy.point_at(("127.0.0.1", port(&redis)))?;
    assert!(timeout(PATIENCE, worker.heartbeat(0)).await??.live);
    Ok(())
}

#[tokio::test]
async fn a_heartbeat_does_not_wait_behind_other_calls() -> Result<()> {
    let redis = Redis::start(&[])?;
    let proxy = Proxy::in_front_of(&redis.url())?;
    let worker = join(&RedisStore::connect(&proxy.url(&redis.url())?).await?).await?;
    proxy.silence_existing();
    // This moves heartbeats, and nothing else, to a connection that works.
    assert!(timeout(Duration::from_millis(50), worker.heartbeat(0)).await.is_err());
    tokio::select! {
        biased;
        reply = worker.exchange(claiming(1)) => panic!("the exchange was answered: {reply:?}"),
        reply = worker.prune(1) => panic!("pruning was answered: {reply:?}"),
        heartbeat = timeout(PATIENCE, worker.heartbeat(0)) => assert!(heartbeat??.live),
    }
    Ok(())
}

#[test]
fn a_store_serves_a_runtime_while_the_one_that_opened_it_is_idle() -> Result<()> {
    let redis = Redis::start(&[])?;
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    let first = runtime()?;
    let store = first.block_on(RedisStore::connect(&redis.url()))?;
    runtime()?.block_on(async { timeout(PATIENCE, exercise(&store)).await })?
}

#[tokio::test]
async fn dropping_a_worker_and_its_store_closes_their_connections() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let worker = join(&store).await?;
    // The one that asks is not counted.
    let open = || anyhow::Ok(ask::<String>(&redis, "CLIENT LIST")?.lines().count() - 1);
    assert_eq!(open()?, 5);
    drop((worker, store));
    until("all are closed", async || Ok(open()? == 0)).await
}
