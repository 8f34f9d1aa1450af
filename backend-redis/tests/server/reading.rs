//! Reading from a server that refuses writes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use winddown_core::store::{AdminStore, JobStore, Pace};
use winddown_core::{Client, JobId, JobState};
use winddown_redis::RedisStore;
use winddown_testkit::Proxy;
use winddown_testkit::servers::Redis;

use crate::support::{ask, enqueue, port, refusal, state, tell, until_it_says};
use crate::work::{check, list, mend};

/// Connects anew, and reads a store that has one ready job in every way.
async fn read(redis: &Redis, id: JobId) -> Result<()> {
    tell(redis, "SCRIPT FLUSH")?;
    let store = RedisStore::connect(&redis.url()).await?;
    ensure!(
        state(&store, id).await? == Some(JobState::Ready) && list(&store, &[]).await?.len() == 1
    );
    ensure!(store.counts(&[]).await?.len() == 1 && store.queues(&[]).await?.len() == 1);
    ensure!(store.kinds("default").await?.names == ["raw"] && store.now().await? > 0);
    ensure!(store.workers().await?.is_empty() && store.schedules(None, 10).await?.is_empty());
    ensure!(store.throughput(0).await?.is_empty() && check(&store, None).await?.is_empty());
    ensure!(Client::new(store).counts().await?.unfinished() == 1);
    Ok(())
}

#[tokio::test]
async fn a_server_that_lacks_replicas_or_memory_can_be_read() -> Result<()> {
    for (setting, cause) in [("min-replicas-to-write", "NOREPLICAS"), ("maxmemory", "memory")] {
        let redis = Redis::start(&[])?;
        let store = RedisStore::connect(&redis.url()).await?;
        let id = enqueue(&store).await?;
        tell(&redis, &format!("CONFIG SET {setting} 1"))?;
        refusal(enqueue(&store).await, cause)?;
        read(&redis, id).await?;
    }
    Ok(())
}

#[tokio::test]
async fn calls_that_each_cost_a_connection_do_not_flood_the_server() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    tell(&redis, "CONFIG SET min-replicas-to-write 1")?;
    let began = Instant::now();
    for _ in 0..Pace::BURST + 101 {
        store.counts(&[]).await?;
    }
    ensure!(began.elapsed() >= Duration::from_secs(1), "{:?}", began.elapsed());
    Ok(())
}

#[tokio::test]
async fn a_server_that_cannot_save_can_be_read() -> Result<()> {
    let redis = Redis::start(&["save 3600 1000"])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let id = enqueue(&store).await?;
    // A snapshot cannot take the place of a folder.
    std::fs::create_dir(redis.server().folder().path().join("dump.rdb"))?;
    tell(&redis, "BGSAVE")?;
    until_it_says(&redis, "INFO persistence", "rdb_last_bgsave_status:err").await?;
    refusal(enqueue(&store).await, "MISCONF")?;
    refusal(store.check(None, Some(&mend())).await, "MISCONF")?;
    read(&redis, id).await?;
    refusal(RedisStore::connect(&format!("{}?prefix=new", redis.url())).await, "no store yet")?;
    Ok(())
}

#[tokio::test]
async fn a_reader_leaves_a_primary_that_was_demoted_or_cut_off() -> Result<()> {
    let new = Redis::start(&[])?;
    let id = enqueue(&RedisStore::connect(&new.url()).await?).await?;
    // It has the wrong password for its primary, and so never gets the job.
    let demote = format!("REPLICAOF 127.0.0.1 {}", port(&new));
    for command in [&demote, "CONFIG SET min-replicas-to-write 1"] {
        let old = Redis::start(&["masterauth wrong"])?;
        let address = Proxy::in_front_of(&old.url())?;
        let store = RedisStore::connect(&address.url(&old.url())?).await?;
        assert_eq!(state(&store, id).await?, None);
        address.point_at(("127.0.0.1", port(&new)))?;
        ask::<()>(&old, command)?;
        assert_eq!(state(&store, id).await?, Some(JobState::Ready), "{command}");
    }
    Ok(())
}
