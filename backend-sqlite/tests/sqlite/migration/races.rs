//! A migration beside other migrations, and beside the programs of format 1.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};
use winddown_core::store::JobStore;
use winddown_core::{Error, JobState};
use winddown_sqlite::{SqliteStore, migrations};

use super::Old;
use crate::support::{PATIENCE, claim, join};

const ENQUEUE: &str = "INSERT INTO winddown_jobs (kind, args) VALUES ('pay', '42')";

impl Old {
    /// Starts a migration while this connection has the write lock, and commits `wait` later.
    async fn commit_while_migrating(
        &self,
        wait: Duration,
    ) -> Result<winddown_core::Result<SqliteStore>> {
        let mut migration = pin!(self.migrate());
        let early = timeout(wait, &mut migration).await;
        assert!(early.is_err(), "it did not wait for the lock: {early:?}");
        self.connection.execute_batch("COMMIT")?;
        Ok(timeout(PATIENCE, migration).await?)
    }
}

#[tokio::test]
async fn eight_that_start_at_once_all_succeed() -> Result<()> {
    let old = Old::with_jobs(12_000)?;
    let mut connects = tokio::task::JoinSet::new();
    for _ in 0..8 {
        connects.spawn(SqliteStore::builder(&old.path).connect());
    }
    for store in connects.join_all().await {
        let counts = store?.counts(&[]).await?;
        assert_eq!((counts[0].state, counts[0].jobs), (JobState::Ready, 12_000));
    }
    assert_eq!(old.read::<u32>("SELECT count(*) FROM winddown_journal")?, 12_000);
    Ok(())
}

/// On one thread, so that the timer proves that the wait does not block it.
#[tokio::test]
async fn anothers_migration_is_waited_for_longer_than_any_other_lock() -> Result<()> {
    let old = Old::new("BEGIN IMMEDIATE")?;
    old.connection.execute_batch(migrations()[1].sql())?;
    // A step of opening the file gives up after 10 s.
    Ok(old.commit_while_migrating(Duration::from_secs(13)).await?.map(drop)?)
}

#[tokio::test]
async fn a_join_that_has_the_lock_first_is_seen() -> Result<()> {
    let old = Old::new("BEGIN IMMEDIATE")?;
    let _live = old.live_worker("late:1")?;
    let error = old.commit_while_migrating(Duration::from_millis(300)).await?.unwrap_err();
    assert!(matches!(error, Error::NotMigrated { .. }), "{error}");
    Ok(())
}

#[tokio::test]
async fn an_enqueue_that_has_the_lock_first_is_migrated() -> Result<()> {
    let old = Old::new(
        r#"BEGIN IMMEDIATE;
           INSERT INTO winddown_jobs (kind, args, options) VALUES ('pay', 1, '{"at_most_once":true}')"#,
    )?;
    old.commit_while_migrating(Duration::from_millis(300)).await??;
    assert!(old.read::<bool>("SELECT never_ahead FROM winddown_jobs")?);
    Ok(())
}

#[tokio::test]
async fn a_transaction_that_read_format_1_cannot_write_after_the_migration() -> Result<()> {
    let (old, check) = (Old::new("BEGIN")?, "SELECT oldest_usable FROM winddown_meta");
    assert_eq!(old.read::<u8>(check)?, 1);
    old.migrate().await?;
    // Each write of format 1 takes the lock so, and then makes the check.
    let lock = "UPDATE winddown_meta SET version = version WHERE false";
    assert!(old.connection.execute_batch(lock).unwrap_err().to_string().contains("locked"));
    old.connection.execute_batch(&format!("ROLLBACK; BEGIN; {lock}"))?;
    assert_eq!(old.read::<u8>(check)?, 2);
    Ok(())
}

#[tokio::test]
async fn plain_sql_that_was_prepared_before_still_enqueues() -> Result<()> {
    let old = Old::new("")?;
    let mut enqueue = old.connection.prepare(ENQUEUE)?;
    enqueue.execute([])?;
    let store = old.migrate().await?;
    enqueue.execute([])?;
    let claimed = join(&store).await?.exchange(claim(1)).await?.claimed;
    assert_eq!(claimed.iter().map(|job| &job.args).collect::<Vec<_>>(), ["42", "42"]);
    Ok(())
}

#[tokio::test]
async fn a_migration_that_is_dropped_halfway_is_rolled_back() -> Result<()> {
    let old = Old::with_jobs(30_000)?;
    old.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    let wal = old.path.with_file_name("app.db-wal");
    let mut migration = Box::pin(old.migrate());
    // Only a poll starts a step. The WAL grows once jobs are converted, which takes several.
    while wal.metadata()?.len() < 1 << 20 {
        let polled = poll_fn(|cx| Poll::Ready(migration.as_mut().poll(cx))).await;
        assert!(polled.is_pending(), "{polled:?}");
        sleep(Duration::from_millis(1)).await;
    }
    drop(migration);
    old.connection.execute_batch(ENQUEUE)?;
    assert_eq!(old.read::<u32>("SELECT count(checkpoint) FROM winddown_jobs")?, 30_000);
    old.migrate().await?;
    assert_eq!(old.read::<u32>("SELECT count(*) FROM winddown_journal")?, 30_000);
    Ok(())
}
