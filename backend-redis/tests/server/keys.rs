//! Prefixes, and the keys that a store keeps.

use std::collections::BTreeSet;

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use winddown_core::JobState;
use winddown_core::store::JobStore;
use winddown_redis::RedisStore;
use winddown_testkit::servers::Redis;

use crate::support::{ask, enqueue, exercise, state};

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
async fn an_emptied_store_keeps_only_its_format_and_the_ids_that_it_remembers() -> Result<()> {
    let redis = Redis::start(&[])?;
    exercise(&RedisStore::connect(&redis.url()).await?).await?;
    let keys: BTreeSet<String> = ask(&redis, "KEYS *")?;
    assert_eq!(Vec::from_iter(keys), ["{winddown}:format", "{winddown}:removed"]);
    Ok(())
}
