//! Wake-ups, and what happens without them.

use std::time::Duration;

use anyhow::Result;
use winddown_core::{Client, Handle};
use winddown_redis::RedisStore;
use winddown_testkit::Proxy;
use winddown_testkit::servers::Redis;

use crate::load::{run_some, worker};
use crate::support::{PATIENCE, ask, tell, until};

/// A worker that polls too seldom for any test to pass by it.
pub(crate) async fn worker_that_needs_waking(client: &Client) -> Result<Handle> {
    Ok(worker(client).poll_interval(PATIENCE * 10).build()?.start().await?)
}

async fn kill_subscriber(redis: &Redis) -> Result<()> {
    let killed = async || Ok(ask::<u32>(redis, "CLIENT KILL TYPE pubsub")? == 1);
    until("there is a subscriber to kill", killed).await
}

/// Sends the subscriber, alone of the connections through `front`, through a second proxy as well.
async fn single_out_subscriber(redis: &Redis, front: &Proxy) -> Result<Proxy> {
    let second = Proxy::in_front_of(&redis.url())?;
    front.point_at(second.address())?;
    kill_subscriber(redis).await?;
    let back = async || Ok(!ask::<Vec<String>>(redis, "PUBSUB SHARDCHANNELS")?.is_empty());
    until("the subscriber is back", back).await?;
    Ok(second)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn wake_ups_return_after_the_subscriber_is_killed() -> Result<()> {
    let redis = Redis::start(&[])?;
    let client = Client::new(RedisStore::connect(&redis.url()).await?);
    let _worker = worker_that_needs_waking(&client).await?;
    for _ in 0..2 {
        run_some(&client).await?;
        kill_subscriber(&redis).await?;
    }
    run_some(&client).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn wake_ups_return_after_the_subscriber_falls_silent() -> Result<()> {
    let redis = Redis::start(&[])?;
    let front = Proxy::in_front_of(&redis.url())?;
    let client = Client::new(RedisStore::connect(&front.url(&redis.url())?).await?);
    let _worker = worker_that_needs_waking(&client).await?;
    let subscriber = single_out_subscriber(&redis, &front).await?;
    run_some(&client).await?;
    subscriber.silence_existing();
    run_some(&client).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn polling_finds_jobs_while_no_wake_up_gets_through() -> Result<()> {
    let redis = Redis::start(&[])?;
    let front = Proxy::in_front_of(&redis.url())?;
    let client = Client::new(RedisStore::connect(&front.url(&redis.url())?).await?);
    let worker = worker(&client).poll_interval(Duration::from_millis(100));
    let _worker = worker.build()?.start().await?;
    let subscriber = single_out_subscriber(&redis, &front).await?;
    subscriber.silence();
    run_some(&client).await
}

/// Only a server that refuses to subscribe when full, such as Redis 8.8, puts this to the test.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn wake_ups_begin_once_a_full_server_has_room() -> Result<()> {
    let redis = Redis::start(&["maxmemory-policy noeviction"])?;
    let client = Client::new(RedisStore::connect(&redis.url()).await?);
    tell(&redis, "CONFIG SET maxmemory 1")?;
    let _worker = worker_that_needs_waking(&client).await?;
    tell(&redis, "CONFIG SET maxmemory 0")?;
    run_some(&client).await
}
