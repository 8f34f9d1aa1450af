//! Servers that say that they would lose jobs.

use std::io::{Read, Seek};
use std::sync::Arc;

use anyhow::{Context, Result};
use tracing::instrument::WithSubscriber;
use winddown_core::store::{AdminStore, JobStore};
use winddown_core::{Client, Error, JobState};
use winddown_redis::RedisStore;
use winddown_testkit::servers::Redis;

use crate::features::{after, firing, schedule};
use crate::load::{Nap, until_completed, worker};
use crate::support::{enqueue, exercise, join, port, refusal, tell, until, until_it_says};

/// A bad setting, its cure, and the advice that names the cure.
const RISKS: [(&str, &str, &str); 3] = [
    ("appendonly no", "appendonly yes", "appendonly yes"),
    ("maxmemory 1gb maxmemory-policy allkeys-lru", "maxmemory-policy noeviction", "noeviction"),
    ("maxmemory 1gb maxmemory-policy allkeys-random", "maxmemory 0", "noeviction"),
];

#[tokio::test]
async fn a_server_that_would_lose_jobs_takes_none_until_it_is_cured() -> Result<()> {
    for (risk, cure, advice) in RISKS {
        let redis = Redis::start(&[])?;
        tell(&redis, &format!("CONFIG SET {risk}"))?;
        let store = RedisStore::connect(&redis.url()).await?;
        let worker = join(&store).await?;
        store.put_schedule(&schedule()).await?;
        for error in [
            refusal(enqueue(&store).await, advice)?,
            refusal(store.enqueue([after(Vec::new(), None)].into()).await, advice)?,
            refusal(worker.fire(firing()).await, advice)?,
        ] {
            assert!(matches!(error, Error::Store { .. }), "{error:?}");
            assert!(error.to_string().contains("accept_data_loss=true"), "{error}");
        }
        assert_eq!(store.counts(&[]).await?, []);

        tell(&redis, &format!("CONFIG SET {cure}"))?;
        enqueue(&store).await?;
        assert_eq!(worker.fire(firing()).await?, 1, "the tick did not stay due");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_server_that_turns_risky_is_refused_and_can_be_read_and_drained() -> Result<()> {
    for (risk, _, advice) in RISKS {
        let redis = Redis::start(&[])?;
        let store = RedisStore::connect(&redis.url()).await?;
        let id = Client::new(store.clone()).enqueue(Nap::default()).await?.id();
        // As on hosts that keep CONFIG to themselves.
        tell(&redis, &format!("CONFIG SET {risk}"))?;
        tell(&redis, "ACL SETUSER default -config")?;
        until("it is refused", async || Ok(enqueue(&store).await.is_err())).await?;
        refusal(enqueue(&store).await, advice)?;

        let client = Client::new(RedisStore::connect(&redis.url()).await?);
        let _worker = worker(&client).build()?.start().await?;
        until_completed(&client, id).await?;
        assert_eq!(client.counts().await?.total(JobState::Completed), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_server_that_tells_of_no_risk_takes_jobs() -> Result<()> {
    for settings in [
        &["maxmemory 1gb", "maxmemory-policy volatile-lru"][..],
        &["maxmemory 0", "maxmemory-policy allkeys-lru"],
        &["appendonly no", "rename-command INFO \"\""],
    ] {
        let redis = Redis::start(settings)?;
        exercise(&RedisStore::connect(&redis.url()).await?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_user_who_may_not_ask_about_the_risks_is_given_the_step() -> Result<()> {
    let redis = Redis::start(&["appendonly no"])?;
    tell(&redis, "ACL SETUSER default -info")?;
    let store = RedisStore::connect(&redis.url()).await?;
    refusal(enqueue(&store).await, "ACL SETUSER NAME +info")?;
    assert_eq!(store.counts(&[]).await?, []);
    exercise(&RedisStore::builder(&redis.url()).accept_data_loss(true).connect().await?).await
}

#[tokio::test]
async fn a_backup_is_not_taken_for_a_replica() -> Result<()> {
    let (redis, folder) = (Redis::start(&["appendonly no"])?, tempfile::tempdir()?);
    let mut backup = std::process::Command::new("redis-cli");
    backup.args(["-p", &port(&redis).to_string(), "--rdb"]).arg(folder.path().join("backup.rdb"));
    let output = backup.env("REDISCLI_AUTH", Redis::password()).output();
    assert!(output.context("install redis-cli")?.status.success());
    until_it_says(&redis, "INFO replication", "connected_slaves:0").await?;
    refusal(enqueue(&RedisStore::connect(&redis.url()).await?).await, "appendonly yes").map(drop)
}

#[tokio::test]
async fn one_setting_accepts_every_risk() -> Result<()> {
    let redis = Redis::start(&["appendonly no", "maxmemory 1gb", "maxmemory-policy allkeys-lru"])?;
    let url = format!("{}?accept_data_loss=true", redis.url());
    assert_eq!(warnings(&url).await?, "");
    exercise(&RedisStore::connect(&url).await?).await?;

    let store = RedisStore::builder(&redis.url()).accept_data_loss(true).connect().await?;
    store.put_schedule(&schedule()).await?;
    assert_eq!(join(&store).await?.fire(firing()).await?, 1);

    let store = RedisStore::builder(&url).accept_data_loss(false).connect().await?;
    refusal(enqueue(&store).await, "noeviction")?;
    Ok(())
}

#[tokio::test]
async fn the_documented_server_command_is_enough() -> Result<()> {
    let manual = include_str!("../../../docs/redis.md");
    let command = manual.lines().find_map(|line| line.strip_prefix("redis-server --"));
    let settings = command.context("the manual has no server command")?.split(" --");
    // The first undoes what test servers have and a stock one lacks.
    let redis = Redis::start(&["appendonly no"].into_iter().chain(settings).collect::<Vec<_>>())?;
    assert_eq!(warnings(&redis.url()).await?, "");
    exercise(&RedisStore::connect(&redis.url()).await?).await
}

/// What is logged while connecting.
pub(crate) async fn warnings(url: &str) -> Result<String> {
    logged(RedisStore::connect(url)).await
}

pub(crate) async fn logged<T>(work: impl Future<Output = Result<T, Error>>) -> Result<String> {
    // While only one subscriber exists, tracing asks the thread that first reaches a log line
    // whether anyone wants it, and that thread may be another test's.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let mut file = Arc::new(tempfile::tempfile()?);
    let subscriber = tracing_subscriber::fmt().with_writer(file.clone()).finish();
    work.with_subscriber(subscriber).await?;
    let mut text = String::new();
    file.rewind()?;
    file.read_to_string(&mut text)?;
    Ok(text)
}

#[tokio::test]
async fn a_risk_is_warned_of_at_connect() -> Result<()> {
    let redis = Redis::start(&[])?;
    for (change, warning) in [
        ("CONFIG SET maxmemory 1gb maxmemory-policy allkeys-lru", "would evict jobs"),
        ("CONFIG SET maxmemory-policy volatile-lru", "will evict other data"),
        ("CONFIG SET maxmemory-policy noeviction appendonly no", "appendonly yes"),
        ("ACL SETUSER default -info", "could not check"),
    ] {
        tell(&redis, change)?;
        let logged = warnings(&redis.url()).await?;
        assert!(logged.contains("WARN") && logged.contains(warning), "{change}: {logged}");
        assert_eq!(logged.lines().count(), 1, "{change}: {logged}");
    }
    Ok(())
}
