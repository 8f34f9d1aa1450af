//! Files that are deleted, moved or replaced while the store is open.

use std::fs;

use anyhow::Result;
use tokio::time::timeout;
use winddown_core::Error;

use crate::support::{PATIENCE, Pay, Queue, beside, connect, jobs_in_copy, next};

#[track_caller]
fn says(words: &str, result: winddown_core::Result<impl Sized>) {
    let error = result.err();
    assert!(matches!(&error, Some(Error::Incompatible(text)) if text.contains(words)), "{error:?}");
}

#[tokio::test]
async fn a_deleted_file_fails_every_call_and_a_new_store_can_take_its_place() -> Result<()> {
    let queue = Queue::new().await?;
    let id = queue.client.enqueue(Pay(1)).await?.id();
    fs::remove_file(&queue.path)?;
    says("app.db\" was deleted", queue.client.enqueue(Pay(2)).await);
    says("app.db\" was deleted", queue.client.job(id).await);
    says("app.db\" was deleted", queue.client.counts().await);
    assert!(!queue.path.exists());

    let new = connect(&queue.path).await?;
    new.enqueue(Pay(3)).await?;
    says("app.db\" was replaced", queue.client.enqueue(Pay(4)).await);
    assert_eq!(new.counts().await?.unfinished(), 1);
    Ok(())
}

#[tokio::test]
async fn a_file_that_is_moved_away_keeps_its_jobs_and_its_replacement_gets_none() -> Result<()> {
    let queue = Queue::new().await?;
    let (backup, moved) = (beside(&queue.path, ".backup"), beside(&queue.path, ".moved"));
    queue.client.enqueue(Pay(1)).await?;
    queue.connection()?.execute("VACUUM INTO ?1", [backup.to_str()])?;
    queue.client.enqueue_many([Pay(2), Pay(3)]).await?;
    fs::rename(&queue.path, &moved)?;
    fs::rename(&backup, &queue.path)?;
    says("app.db\" was replaced", queue.client.enqueue(Pay(4)).await);
    assert_eq!(jobs_in_copy(&moved)?, 3);
    assert_eq!(connect(&queue.path).await?.counts().await?.unfinished(), 1);
    Ok(())
}

#[tokio::test]
async fn a_store_that_was_opened_on_the_replacement_first_keeps_its_jobs() -> Result<()> {
    let queue = Queue::new().await?;
    let backup = beside(&queue.path, ".backup");
    queue.connection()?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    fs::copy(&queue.path, &backup)?;
    fs::rename(&backup, &queue.path)?;
    let new = connect(&queue.path).await?;
    new.enqueue(Pay(1)).await?;
    says("app.db\" was replaced", queue.client.enqueue(Pay(2)).await);
    assert_eq!(new.counts().await?.unfinished(), 1);
    Ok(())
}

#[tokio::test]
async fn a_deleted_wal_fails_an_enqueue_and_the_earlier_jobs_reach_the_file() -> Result<()> {
    for suffix in ["-wal", "-shm"] {
        let queue = Queue::new().await?;
        queue.client.enqueue(Pay(1)).await?;
        fs::remove_file(beside(&queue.path, suffix))?;
        says(&format!("app.db{suffix}\" was deleted"), queue.client.enqueue(Pay(2)).await);
        assert_eq!(jobs_in_copy(&queue.path)?, 1);
    }
    Ok(())
}

#[tokio::test]
async fn an_enqueue_that_was_waiting_for_the_lock_is_not_acknowledged() -> Result<()> {
    let queue = Queue::new().await?;
    let blocker = queue.connection()?;
    blocker.execute_batch("BEGIN IMMEDIATE")?;
    let delete = async {
        // Nothing shows that the call has begun to wait. If it has not, it must fail all the same.
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        let deleted = fs::remove_file(&queue.path);
        drop(blocker);
        deleted
    };
    let (enqueued, deleted) = tokio::join!(queue.client.enqueue(Pay(1)).into_future(), delete);
    deleted?;
    says("was deleted", enqueued);
    Ok(())
}

#[tokio::test]
async fn a_worker_whose_file_is_deleted_ends_as_failed() -> Result<()> {
    let queue = Queue::new().await?;
    queue.client.enqueue(Pay(1)).await?;
    let (worker, mut started) = queue.worker();
    let worker = worker.build()?.start().await?;
    let _run = next(&mut started).await?;
    fs::remove_file(&queue.path)?;
    let report = timeout(PATIENCE, worker.stopped()).await?;
    assert!(report.exit_code() == 1 && report.to_string().contains("was deleted"), "{report}");
    Ok(())
}

#[tokio::test]
async fn an_enqueue_in_a_transaction_on_a_deleted_file_fails() -> Result<()> {
    let queue = Queue::new().await?;
    let connection = queue.connection()?;
    connection.execute_batch("BEGIN IMMEDIATE")?;
    fs::remove_file(&queue.path)?;
    says("was deleted", queue.client.enqueue(Pay(1)).tx(&connection));
    Ok(())
}
