//! The wait for a replica.

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};
use redis::InfoDict;
use winddown_core::store::{AdminStore, JobStore, UniqueKey};
use winddown_core::{Client, Error, JobState};
use winddown_redis::RedisStore;
use winddown_testkit::Proxy;
use winddown_testkit::servers::Redis;

use crate::access::documented_acl;
use crate::failover::until_replicated;
use crate::features::{firing, job_with, schedule};
use crate::load::Nap;
use crate::mail::message;
use crate::risks::warnings;
use crate::support::{
    PATIENCE, ask, enqueue, join, new_job, port, refusal, state, tell, until, until_it_says,
};

pub(crate) const UNCONFIRMED: &str = "no replica confirmed";

/// A replica with no append-only file, and its link to the primary.
struct Replica {
    redis: Redis,
    link: Proxy,
}

impl Replica {
    fn start(primary: &Redis, settings: &[&str]) -> Result<Self> {
        let link = Proxy::in_front_of(&primary.url())?;
        let follow = format!("replicaof 127.0.0.1 {}", link.address().port());
        Ok(Self { redis: Redis::start(&[&["appendonly no", &follow], settings].concat())?, link })
    }

    async fn of(primary: &Redis) -> Result<Self> {
        let replica = Self::start(primary, &[])?;
        until_replicated(primary, &replica.redis).await?;
        Ok(replica)
    }

    async fn promote(&self) -> Result<RedisStore> {
        tell(&self.redis, "REPLICAOF NO ONE")?;
        Ok(RedisStore::connect(&self.redis.url()).await?)
    }
}

/// A primary with no append-only file, which keeps a silent replica for longer than any test.
fn primary() -> Result<Redis> {
    Redis::start(&["appendonly no", "repl-timeout 3600"])
}

/// How often the server has run a command.
fn calls(redis: &Redis, command: &str) -> Result<usize> {
    let info: InfoDict = ask(redis, "INFO commandstats")?;
    let Some(stats) = info.get::<String>(&format!("cmdstat_{command}")) else { return Ok(0) };
    Ok(stats.split(['=', ',']).nth(1).context("no count")?.parse()?)
}

#[tokio::test]
async fn every_acknowledged_job_is_on_the_replica_that_is_promoted() -> Result<()> {
    let primary = primary()?;
    let replica = Replica::of(&primary).await?;
    let store = RedisStore::connect(&primary.url()).await?;
    let client = Client::new(store.clone()).with_timeout(PATIENCE);
    client.enqueue(Nap::default()).await?;

    replica.link.silence();
    for result in join_all((0..100).map(|_| enqueue(&store))).await {
        assert!(matches!(refusal(result, UNCONFIRMED)?, Error::Unavailable { .. }));
    }
    let promoted = Client::new(replica.promote().await?);
    assert_eq!(promoted.counts().await?.total(JobState::Ready), 1);
    Ok(())
}

#[tokio::test]
async fn a_message_is_acknowledged_only_once_the_replica_has_it() -> Result<()> {
    let primary = primary()?;
    let replica = Replica::of(&primary).await?;
    let store = RedisStore::connect(&primary.url()).await?;
    let new = new_job();
    let job = new.id;
    until("it is stored", async || Ok(store.enqueue([new.clone()].into()).await.is_ok())).await?;
    until("it is confirmed", async || Ok(store.send(message(job, "a", "1")).await.is_ok())).await?;

    replica.link.silence();
    // The second finds that the primary has the message.
    for _ in 0..2 {
        refusal(store.send(message(job, "a", "2")).await, UNCONFIRMED)?;
    }
    assert_eq!(replica.promote().await?.mailbox(job, &[], 0).await?.counts[0].count, 1);
    Ok(())
}

#[tokio::test]
async fn a_call_that_finds_its_write_already_made_still_waits() -> Result<()> {
    let primary = primary()?;
    let replica = Replica::of(&primary).await?;
    // The replica has confirmed no write yet, which must not be taken for a replica that is loading.
    replica.link.silence();
    let unique = UniqueKey::builder().key("0".repeat(32)).build();
    let (plain, twin) = (new_job(), || job_with(|job| job.unique = Some(unique.clone())));
    for _ in 0..2 {
        // From Redis 7.2, WAIT covers only what its own connection has written.
        let connect = async || RedisStore::connect(&primary.url()).await;
        let (a, b, c, schedule) =
            (connect().await?, connect().await?, connect().await?, schedule());
        let (job, duplicate, scheduled) = tokio::join!(
            a.enqueue([plain.clone()].into()),
            b.enqueue([twin()].into()),
            c.put_schedule(&schedule),
        );
        refusal(job, UNCONFIRMED)?;
        refusal(duplicate, UNCONFIRMED)?;
        refusal(scheduled, UNCONFIRMED)?;
    }

    replica.link.heal();
    let store = RedisStore::connect(&primary.url()).await?;
    until("it is confirmed", async || Ok(store.enqueue([plain.clone()].into()).await.is_ok()))
        .await?;
    let promoted = replica.promote().await?;
    assert_eq!(state(&promoted, plain.id).await?, Some(JobState::Ready));
    assert_eq!(promoted.counts(&[]).await?[0].jobs, 2);
    Ok(())
}

#[tokio::test]
async fn a_replica_is_waited_for_from_when_it_comes_until_it_goes() -> Result<()> {
    let primary = Redis::start(&["repl-timeout 3600"])?;
    let store = RedisStore::connect(&primary.url()).await?;
    enqueue(&store).await?;
    tell(&primary, "CONFIG RESETSTAT")?;
    for _ in 0..20 {
        enqueue(&store).await?;
    }
    assert_eq!((calls(&primary, "evalsha")?, calls(&primary, "wait")?), (20, 0));

    let replica = Replica::of(&primary).await?;
    let waited = async || Ok(enqueue(&store).await.is_err() || calls(&primary, "wait")? > 0);
    until("an enqueue waits", waited).await?;
    replica.link.silence();
    refusal(enqueue(&store).await, UNCONFIRMED)?;

    // One that is under way as the replica goes is not refused either.
    let client = Client::new(store.clone()).with_timeout(PATIENCE);
    let waits = calls(&primary, "wait")?;
    let cut = async {
        until("it waits", async || Ok(calls(&primary, "wait")? > waits)).await?;
        replica.link.cut();
        Ok(())
    };
    tokio::try_join!(async { anyhow::Ok(client.enqueue(Nap::default()).await?) }, cut)?;
    tell(&primary, "CONFIG RESETSTAT")?;
    enqueue(&store).await?;
    assert_eq!((calls(&primary, "evalsha")?, calls(&primary, "wait")?), (1, 0));
    Ok(())
}

#[tokio::test]
async fn enqueues_of_one_moment_share_a_wait() -> Result<()> {
    let primary = primary()?;
    let _replica = Replica::of(&primary).await?;
    let client = Client::new(RedisStore::connect(&primary.url()).await?).with_timeout(PATIENCE);
    // The client gathers plain jobs, but sends each job with a key by itself.
    for keyed in [false, true] {
        tell(&primary, "CONFIG RESETSTAT")?;
        let one = |_| match keyed {
            true => client.enqueue(Nap::default()).key("tenant", 1).into_future(),
            false => client.enqueue(Nap::default()).into_future(),
        };
        try_join_all((0..200).map(one)).await?;
        let waits = calls(&primary, "wait")?;
        assert!((1..100).contains(&waits), "{waits} waits");
    }
    Ok(())
}

#[tokio::test]
async fn no_read_goes_behind_a_wait() -> Result<()> {
    let primary = primary()?;
    let _replica = Replica::of(&primary).await?;
    let client = Client::new(RedisStore::connect(&primary.url()).await?).with_timeout(PATIENCE);
    let id = client.enqueue(Nap::default()).await?.id();
    client.job(id).await?;
    client.counts().await?;
    // This shows each connection's last command.
    let clients: String = ask(&primary, "CLIENT LIST")?;
    assert!(clients.contains("cmd=wait"), "{clients}");
    Ok(())
}

#[tokio::test]
async fn a_tick_does_not_wait_and_is_due_again_if_a_failover_loses_it() -> Result<()> {
    let primary = primary()?;
    let replica = Replica::of(&primary).await?;
    let store = RedisStore::connect(&primary.url()).await?;
    until("it is confirmed", async || Ok(store.put_schedule(&schedule()).await.is_ok())).await?;
    replica.link.silence();
    assert_eq!(join(&store).await?.fire(firing()).await?, 1);

    let promoted = replica.promote().await?;
    assert_eq!(promoted.counts(&[]).await?, []);
    assert_eq!(join(&promoted).await?.fire(firing()).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_missing_replica_refuses_nothing_until_the_server_gives_up_on_it() -> Result<()> {
    let primary = primary()?;
    let replica = Replica::of(&primary).await?;
    let promoted = replica.promote().await?;
    until_it_says(&primary, "INFO replication", "connected_slaves:0").await?;
    enqueue(&promoted).await?;
    enqueue(&RedisStore::connect(&primary.url()).await?).await?;

    tell(&replica.redis, "CONFIG SET repl-backlog-ttl 1")?;
    until("it is refused", async || Ok(enqueue(&promoted).await.is_err())).await?;
    refusal(enqueue(&promoted).await, "neither an append-only file nor a replica")?;
    Ok(())
}

#[tokio::test]
async fn a_replica_that_is_still_loading_refuses_nothing() -> Result<()> {
    let primary = primary()?;
    // A server in use has replicated more than its backlog holds.
    tell(&primary, "CONFIG SET repl-backlog-size 16kb repl-diskless-sync no")?;
    let first = Replica::of(&primary).await?;
    let store = RedisStore::connect(&primary.url()).await?;
    let client = Client::new(store.clone()).with_timeout(PATIENCE);
    for _ in 0..10 {
        client.enqueue(Nap { padding: "x".repeat(50_000) }).await?;
    }
    drop(first);
    until_it_says(&primary, "INFO replication", "connected_slaves:0").await?;

    let _loading = Replica::start(&primary, &["key-load-delay 600000000"])?;
    until_it_says(&primary, "INFO replication", "state=online").await?;
    enqueue(&store).await?;
    Ok(())
}

#[tokio::test]
async fn a_user_who_may_not_wait_is_given_the_step() -> Result<()> {
    let primary = Redis::start(&[])?;
    tell(&primary, &format!("{} -wait", documented_acl()?))?;
    let url = format!("redis://winddown:s3cret@127.0.0.1:{}", port(&primary));
    assert!(warnings(&url).await?.contains("+wait"));
    let store = RedisStore::connect(&url).await?;
    enqueue(&store).await?;

    let _replica = Replica::of(&primary).await?;
    let refused = async || Ok(RedisStore::connect(&url).await.is_err());
    until("connecting fails", refused).await?;
    refusal(RedisStore::connect(&url).await, "+wait")?;
    until("it is refused", async || Ok(enqueue(&store).await.is_err())).await?;
    let stored = store.counts(&[]).await?;
    assert!(matches!(refusal(enqueue(&store).await, "+wait")?, Error::Store { .. }));
    assert_eq!(store.counts(&[]).await?, stored);

    tell(&primary, "ACL SETUSER winddown +wait")?;
    Client::new(store).with_timeout(PATIENCE).enqueue(Nap::default()).await?;
    Ok(())
}

#[tokio::test]
async fn a_store_that_accepts_data_loss_waits_for_no_replica() -> Result<()> {
    let primary = primary()?;
    let replica = Replica::of(&primary).await?;
    replica.link.silence();
    tell(&primary, "ACL SETUSER default -wait")?;
    let store = RedisStore::connect(&format!("{}?accept_data_loss=true", primary.url())).await?;
    enqueue(&store).await?;
    Ok(store.put_schedule(&schedule()).await?)
}
