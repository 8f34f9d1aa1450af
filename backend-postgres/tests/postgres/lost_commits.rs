//! A server that has lost its latest commits, as after a failover. The rows are put back by hand.

use std::sync::Arc;

use anyhow::Result;
use sqlx::Executor;
use winddown_core::store::{JobStore, WorkerStore};

use crate::support::*;

/// Enough results for an exchange to settle them apart.
const LARGE: usize = 200;

/// A worker whose second exchange completed `jobs` jobs, and was lost.
async fn after_loss(database: &Database, jobs: usize) -> Result<Arc<dyn WorkerStore>> {
    let store = database.store().await?;
    store.enqueue((0..jobs).map(|_| job()).collect()).await?;
    let worker = join(&store).await?;
    let results = claim(&*worker, 1, jobs).await?.iter().map(completion).collect();
    database.execute("CREATE TABLE kept AS TABLE winddown.jobs").await?;
    worker.exchange(settling(2, results)).await?;
    assert!(worker.heartbeat(0).await?.live);
    let rewind = "DELETE FROM winddown.jobs; INSERT INTO winddown.jobs TABLE kept; \
                  UPDATE winddown.exchanges SET number = 1; \
                  UPDATE winddown.settlings SET number = 0";
    database.execute(rewind).await?;
    Ok(worker)
}

async fn check_rescued(database: &Database, jobs: usize) -> Result<()> {
    let orphans = join(&database.store().await?).await?.rescue(None, 1000).await?;
    assert_eq!(orphans.len(), jobs);
    assert!(orphans.iter().all(|orphan| orphan.stopping));
    Ok(())
}

#[tokio::test]
async fn the_next_heartbeat_or_exchange_ends_the_worker() -> Result<()> {
    for (jobs, by_heartbeat) in [(1, true), (1, false), (LARGE, true), (LARGE, false)] {
        let database = Database::new().await?;
        let worker = after_loss(&database, jobs).await?;
        let live = match by_heartbeat {
            true => worker.heartbeat(0).await?.live,
            false => worker.exchange(claiming(3, 1)).await?.live,
        };
        assert!(!live, "{jobs} jobs, by heartbeat: {by_heartbeat}");
        check_rescued(&database, jobs).await?;
    }
    Ok(())
}

#[tokio::test]
async fn later_settlements_apart_do_not_hide_the_loss() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    store.enqueue((0..2 * LARGE).map(|_| job()).collect()).await?;
    let worker = join(&store).await?;
    let results: Vec<_> = claim(&*worker, 1, 2 * LARGE).await?.iter().map(completion).collect();
    worker.exchange(settling(2, results[..LARGE].to_vec())).await?;
    database.execute("UPDATE winddown.settlings SET number = 0").await?;
    assert!(!worker.exchange(settling(3, results[LARGE..].to_vec())).await?.live);
    Ok(())
}

#[tokio::test]
async fn a_heartbeat_that_finds_the_loss_does_not_wait_for_the_fence() -> Result<()> {
    let database = Database::new().await?;
    let worker = after_loss(&database, 1).await?;
    let mut fence = database.begin().await?;
    fence.execute("SELECT FROM winddown.exchanges FOR UPDATE").await?;
    assert!(!soon("a heartbeat", worker.heartbeat(0)).await??.live);
    assert_eq!(database.count("winddown.workers WHERE gone").await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_lost_poll_ends_nothing() -> Result<()> {
    let database = Database::new().await?;
    let worker = join(&database.store().await?).await?;
    claim(&*worker, 1, 1).await?;
    database.execute("UPDATE winddown.exchanges SET number = 0").await?;
    assert!(worker.heartbeat(0).await?.live && worker.exchange(claiming(2, 1)).await?.live);
    Ok(())
}
