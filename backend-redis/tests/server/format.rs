//! The check of a store's format, which every script makes.

use anyhow::Result;
use tokio::time::timeout;
use winddown_core::{Client, Error};
use winddown_redis::RedisStore;
use winddown_testkit::servers::Redis;

use crate::load::{run_some, worker};
use crate::raw::contents;
use crate::risks::warnings;
use crate::support::{PATIENCE, ask, enqueue, exercise, join, refusal, tell};

pub(crate) fn format(redis: &Redis) -> Result<(u32, u32)> {
    ask(redis, "HMGET {winddown}:format version oldest_usable")
}

#[tokio::test]
async fn a_new_store_is_made_without_a_migration() -> Result<()> {
    let redis = Redis::start(&[])?;
    assert_eq!(warnings(&redis.url()).await?, "");
    assert_eq!(format(&redis)?, (2, 2));
    Ok(())
}

#[tokio::test]
async fn a_damaged_format_is_not_taken_for_a_new_store() -> Result<()> {
    let redis = Redis::start(&[])?;
    for fields in ["version 1", "oldest_usable 1", "version two oldest_usable 2"] {
        tell(&redis, "FLUSHALL")?;
        tell(&redis, &format!("HSET {{winddown}}:format {fields}"))?;
        refusal(RedisStore::connect(&redis.url()).await, "its format is not a whole number")?;
    }
    Ok(())
}

#[tokio::test]
async fn a_newer_format_is_used_only_while_it_admits_this_release() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    tell(&redis, "HSET {winddown}:format version 3")?;
    exercise(&RedisStore::connect(&redis.url()).await?).await?;
    assert_eq!(format(&redis)?, (3, 2));

    tell(&redis, "HSET {winddown}:format oldest_usable 3")?;
    let before = contents(&redis)?;
    let cause = "needs a release of format 3 or later, and this one's is 2";
    for error in [
        refusal(RedisStore::connect(&redis.url()).await, cause)?,
        refusal(enqueue(&store).await, cause)?,
        refusal(join(&store).await, cause)?,
    ] {
        assert!(matches!(error, Error::Incompatible(_)));
    }
    assert_eq!(contents(&redis)?, before);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_running_worker_fails_once_the_store_shuts_its_release_out() -> Result<()> {
    let redis = Redis::start(&[])?;
    let client = Client::new(RedisStore::connect(&redis.url()).await?);
    let running = worker(&client).build()?.start().await?;
    run_some(&client).await?;
    tell(&redis, "HSET {winddown}:format version 3 oldest_usable 3")?;
    let report = timeout(PATIENCE, running.stopped()).await?;
    assert_eq!(report.exit_code(), 1, "{report}");
    assert!(report.to_string().contains("needs a release of format 3 or later"), "{report}");
    Ok(())
}
