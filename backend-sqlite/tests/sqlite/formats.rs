//! A file that a later release, or a person, changes while this one has it open.

use std::time::UNIX_EPOCH;

use anyhow::{Context as _, Result};
use tokio::time::timeout;
use winddown_core::store::{AdminStore, JobStore};
use winddown_core::{Error, Worker};
use winddown_sqlite::SqliteStore;

use crate::support::{PATIENCE, Pay, Queue, claim, connection, join, next, open};

const SHUT_OUT: &str = "UPDATE winddown_meta SET version = 4, oldest_usable = 3";

fn assert_too_new(error: &Error) {
    let names_both = |text: &str| text.contains("app.db") && text.contains("format 3 or later");
    assert!(matches!(error, Error::Incompatible(text) if names_both(text)), "{error}");
}

#[tokio::test]
async fn a_running_worker_that_is_shut_out_ends_as_failed() -> Result<()> {
    let queue = Queue::new().await?;
    let id = queue.client.enqueue(Pay(1)).await?.id();
    let (worker, mut started) = queue.worker();
    let worker = worker.build()?.start().await?;
    next(&mut started).await?.1.send(()).unwrap();
    queue.completed(id).await?;

    queue.connection()?.execute_batch(SHUT_OUT)?;
    let report = timeout(PATIENCE, worker.stopped()).await.context("it went on running")?;
    assert_eq!(report.exit_code(), 1, "{report}");
    assert!(report.to_string().contains("format 3 or later"), "{report}");
    Ok(())
}

#[tokio::test]
async fn a_release_that_is_shut_out_fails_every_call_and_does_not_renew_its_lease() -> Result<()> {
    let queue = Queue::new().await?;
    let id = queue.client.enqueue(Pay(1)).await?.id();
    let store = open(&queue).await?;
    let worker = join(&store).await?;
    let lease = queue.path.with_file_name("app.db-workers").read_dir()?.next().unwrap()?.path();
    std::fs::File::options().write(true).open(&lease)?.set_modified(UNIX_EPOCH)?;
    let mut connection = queue.connection()?;
    connection.execute_batch(SHUT_OUT)?;

    assert_too_new(&worker.heartbeat(0).await.unwrap_err());
    assert_eq!(lease.metadata()?.modified()?, UNIX_EPOCH);
    assert_too_new(&worker.exchange(claim(1)).await.unwrap_err());
    assert_too_new(&queue.client.enqueue(Pay(2)).await.unwrap_err());
    assert_too_new(&store.remove_schedule("nightly").await.unwrap_err());
    assert_too_new(&store.counts(&[]).await.unwrap_err());
    connection.execute_batch("ALTER TABLE winddown_jobs RENAME COLUMN output TO result")?;
    assert_too_new(&store.job(id).await.unwrap_err());
    let tx = connection.transaction()?;
    assert_too_new(&queue.client.enqueue(Pay(3)).tx(&tx).unwrap_err());
    tx.commit()?;

    let read = "SELECT group_concat(state) FROM winddown_jobs";
    assert_eq!(connection.query_row(read, [], |row| row.get::<_, String>(0))?, "ready");
    Ok(())
}

#[tokio::test]
async fn a_dependant_in_a_damaged_state_does_not_end_its_parents_worker() -> Result<()> {
    let queue = Queue::new().await?;
    let parent = queue.client.enqueue(Pay(1)).await?.id();
    queue.client.enqueue(Pay(2)).after([parent]).await?;
    let typo = "UPDATE winddown_jobs SET state = 'canceled' WHERE state = 'waiting'";
    queue.connection()?.execute_batch(typo)?;
    let worker = Worker::builder(queue.client.clone()).handle(async |_: Pay, _| anyhow::Ok(0));
    let _worker = worker.build()?.start().await?;
    queue.completed(parent).await.map(drop)
}

#[tokio::test]
async fn another_tool_can_run_the_migrations() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("app.db");
    let mut connection = connection(&path)?;
    for migration in winddown_sqlite::migrations() {
        assert!(migration.in_transaction());
        let tx = connection.transaction()?;
        tx.execute_batch(migration.sql())?;
        let version: u16 =
            tx.query_row("SELECT version FROM winddown_meta", [], |row| row.get(0))?;
        assert_eq!(version.to_string(), migration.format().to_string());
        tx.commit()?;
    }
    assert_eq!(
        SqliteStore::builder(path).verify_only(true).connect().await?.counts(&[]).await?,
        []
    );
    Ok(())
}
