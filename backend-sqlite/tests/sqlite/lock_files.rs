//! Workers whose lock files are deleted, as by a cleaner of old files.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use winddown_core::store::{AdminStore, Expired, WorkerStore, millis};

use crate::support::{PATIENCE, Pay, Queue, beside, claim, join, open};

/// A worker that holds a job, and one that watches. The folder of their lock files is gone.
async fn cleaned() -> Result<(Queue, Box<dyn WorkerStore>, Box<dyn WorkerStore>)> {
    let queue = Queue::new().await?;
    queue.client.enqueue(Pay(1)).await?;
    let store = open(&queue).await?;
    let (holder, watcher) = (join(&store).await?, join(&store).await?);
    assert_eq!(holder.exchange(claim(1)).await?.claimed.len(), 1);
    holder.heartbeat(1).await?;
    clean(&queue)?;
    Ok((queue, holder, watcher))
}

fn clean(queue: &Queue) -> Result<()> {
    Ok(fs::remove_dir_all(beside(&queue.path, "-workers"))?)
}

/// A time after the end of every lease that has begun so far, and of no later one.
async fn after_a_lease(queue: &Queue) -> Result<i64> {
    let now = open(queue).await?.now().await?;
    tokio::time::sleep(Duration::from_millis(2)).await;
    Ok(now + millis(PATIENCE) + 1)
}

#[tokio::test]
async fn a_worker_keeps_its_jobs_and_its_later_death_is_still_proved_at_once() -> Result<()> {
    let (queue, holder, watcher) = cleaned().await?;
    let now = open(&queue).await?.now().await?;
    assert!(watcher.rescue(Some(Expired::before(now)), 10).await?.is_empty());
    assert!(holder.heartbeat(1).await?.live && watcher.heartbeat(0).await?.live);
    assert!(watcher.rescue(Some(Expired::before(now)), 10).await?.is_empty());

    drop(holder);
    // The lock is free once no process that another test is starting has a copy of it.
    let rescued = async {
        loop {
            if let Some(orphan) = watcher.rescue(None, 10).await?.pop() {
                return anyhow::Ok(orphan);
            }
        }
    };
    assert!(tokio::time::timeout(PATIENCE, rescued).await??.stopping);
    Ok(())
}

#[tokio::test]
async fn a_dead_worker_with_no_file_loses_its_jobs_a_lease_after_that_is_noticed() -> Result<()> {
    let (queue, holder, watcher) = cleaned().await?;
    drop(holder);
    assert!(
        watcher.rescue(Some(Expired::before(after_a_lease(&queue).await?)), 10).await?.is_empty()
    );
    let later = after_a_lease(&queue).await?;
    watcher.heartbeat(0).await?;
    assert_eq!(watcher.rescue(Some(Expired::before(later)), 10).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_worker_whose_file_is_deleted_after_every_heartbeat_keeps_its_jobs() -> Result<()> {
    let (queue, holder, watcher) = cleaned().await?;
    assert!(watcher.rescue(None, 10).await?.is_empty());
    let later = after_a_lease(&queue).await?;
    assert!(holder.heartbeat(1).await?.live);
    for worker in queue.client.workers().await? {
        // Only the lock files, so that whatever else the workers keep there stays.
        drop(fs::remove_file(beside(&queue.path, &format!("-workers/{}", worker.id()))));
    }
    assert!(watcher.rescue(Some(Expired::before(later)), 10).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn upkeep_goes_on_and_workers_leave_no_file_behind() -> Result<()> {
    let (queue, holder, watcher) = cleaned().await?;
    assert_eq!(watcher.prune(10).await?, 0);
    watcher.rescue(None, 10).await?;
    holder.heartbeat(1).await?;
    assert!(watcher.leave(10).await?.is_empty());
    assert!(!watcher.heartbeat(1).await?.live);
    assert_eq!(beside(&queue.path, "-workers").read_dir()?.count(), 1, "only the holder's");
    Ok(())
}
