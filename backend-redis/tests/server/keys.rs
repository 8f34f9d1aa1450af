//! Prefixes, and the keys that a store keeps.

use std::collections::BTreeSet;

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use redis::cmd;
use winddown_core::store::{Action, AdminStore, JobStore};
use winddown_core::{Error, JobState};
use winddown_redis::RedisStore;
use winddown_testkit::servers::Redis;

use crate::features::save;
use crate::support::{
    PATIENCE, ask, claiming, connection, enqueue, exercise, join, refusal, state, tell,
};

pub(crate) const ODD_PREFIXES: &[&str] = &[
    "a",
    "A",
    "a:",
    "a:ready",
    "a}",
    "a%7D",
    "a}:ready:{a",
    "{a}",
    "{}",
    "}{",
    "a b",
    "a+b",
    " ",
    "\"a\"",
    "'a'",
    "]] a --",
    "*",
    "a\r\nb",
    "a\0",
    "é",
    "&a=b#?",
];

#[tokio::test]
async fn no_two_prefixes_share_anything() -> Result<()> {
    let redis = Redis::start(&[])?;
    let mut stores = Vec::new();
    for prefix in ODD_PREFIXES {
        let store = RedisStore::builder(&redis.url()).prefix(*prefix).connect().await?;
        // This needs an empty store, and each earlier one has been left with a job.
        exercise(&store).await?;
        stores.push((prefix, enqueue(&store).await?));
    }
    for (prefix, id) in stores {
        let escaped = utf8_percent_encode(prefix, NON_ALPHANUMERIC);
        let store = RedisStore::connect(&format!("{}?prefix={escaped}", redis.url())).await?;
        assert_eq!(state(&store, id).await?, Some(JobState::Ready), "{prefix:?}");
        assert_eq!(store.counts(&[]).await?.iter().map(|count| count.jobs).sum::<u64>(), 1);
    }
    let keys: Vec<String> = ask(&redis, "KEYS *")?;
    let tags: BTreeSet<_> = keys.iter().map(|key| key.split_once("}:").unwrap().0).collect();
    assert_eq!(tags.len(), ODD_PREFIXES.len());
    Ok(())
}

#[tokio::test]
async fn an_emptied_store_keeps_only_its_format() -> Result<()> {
    let redis = Redis::start(&[])?;
    exercise(&RedisStore::connect(&redis.url()).await?).await?;
    assert_eq!(ask::<Vec<String>>(&redis, "KEYS *")?, ["{winddown}:format"]);
    Ok(())
}

#[tokio::test]
async fn a_store_that_has_lost_a_key_says_so() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let id = enqueue(&store).await?;
    tell(&redis, "DEL {winddown}:args")?;
    let error = refusal(store.job(id).await, "missing from {winddown}:args")?;
    assert!(matches!(error, Error::Store { .. }));
    refusal(join(&store).await?.exchange(claiming(1)).await, "evicted")?;
    Ok(())
}

#[tokio::test]
async fn a_record_with_an_unknown_cause_or_stage_is_called_damaged() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let (id, mut connection) = (enqueue(&store).await?, connection(&redis)?);
    store.change(&[id], &[], Action::Cancel { keep: PATIENCE }).await?;
    let field = ("{winddown}:jobs", &id.as_bytes()[..]);
    let record: Vec<u8> = cmd("HGET").arg(field).query(&mut connection)?;
    // The cause is the last link but one, and the last is nil.
    for (at, cause) in [(record.len() - 2, "unknown cause"), (8, "changed outside winddown")] {
        let mut damaged = record.clone();
        damaged[at] = b'z';
        cmd("HSET").arg(field).arg(damaged).exec(&mut connection)?;
        assert!(matches!(refusal(store.job(id).await, cause)?, Error::Store { .. }));
    }
    Ok(())
}

#[tokio::test]
async fn a_lost_entry_is_not_passed_over() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let (id, worker) = (enqueue(&store).await?, join(&store).await?);
    let claimed = worker.exchange(claiming(1)).await?.claimed;
    for number in 2..=3 {
        worker.exchange(save(number, &claimed)).await?;
    }
    let first = [&id.as_bytes()[..], b"1"].concat();
    cmd("HDEL").arg("{winddown}:journals").arg(first).exec(&mut connection(&redis)?)?;
    assert_eq!(store.job(id).await?.map(|job| job.journal), Some(vec!["".into(), "3".into()]));
    Ok(())
}
