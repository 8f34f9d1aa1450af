use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use winddown_core::store::{AdminStore, Exchange, JobStore, Want, WorkerInfo};
use winddown_core::{Error, RunEnd, WorkerId};
use winddown_sqlite::SqliteStore;

use crate::support::{PATIENCE, Pay, Queue, connect, connection, job, next, open};

/// On one thread, so that the timer proves that no call blocks it.
#[tokio::test]
async fn a_worker_that_only_waits_for_the_write_lock_keeps_its_jobs() -> Result<()> {
    let queue = Queue::new().await?;
    let jobs = queue.client.enqueue_many([Pay(1), Pay(2)]).await?;
    let (worker, mut started) = queue.worker();
    // Longer than any stall of a loaded machine, and shorter than the 10 s that the enqueue waits.
    let _worker = worker.lease(Duration::from_secs(8)).build()?.start().await?;
    let ((ended, first), (ctx, second)) = (next(&mut started).await?, next(&mut started).await?);
    let _watching = queue.worker().0.build()?.start().await?;

    let blocker = queue.connection()?;
    blocker.execute_batch("BEGIN IMMEDIATE")?;
    first.send(()).unwrap();
    let error = queue.client.enqueue(Pay(3)).queue("other").await.unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }), "{error}");

    assert!(error.to_string().contains("app.db\" is locked"), "{error}");
    ctx.check()?;

    drop(blocker);
    queue.completed(ended.id()).await?;
    second.send(()).unwrap();
    for job in jobs {
        assert_eq!(queue.completed(job.id()).await?.history().len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_workers_jobs_come_back_without_waiting_for_its_lease() -> Result<()> {
    let queue = Queue::new().await?;
    let id = queue.client.enqueue(Pay(1)).await?.id();
    let info = WorkerInfo::builder()
        .id(WorkerId::generate())
        .name("dead")
        .lease(Duration::from_secs(3600));
    let info = info.queues(vec!["default".into()]).kinds(vec!["pay".into()]).build();
    let dead = SqliteStore::builder(&queue.path).connect().await?.join(Arc::new(info)).await?;
    let wants = vec![Want::builder().queue("default").limit(1).build()];
    dead.exchange(Arc::new(Exchange::builder().number(1).wants(wants).build())).await?;
    let (worker, mut started) = queue.worker();
    let _worker = worker.build()?.start().await?;

    // This frees the file lock, as the death of its process would.
    drop(dead);
    next(&mut started).await?.1.send(()).unwrap();
    assert_eq!(queue.completed(id).await?.history()[0].end(), RunEnd::Crashed);
    Ok(())
}

#[tokio::test]
async fn connecting_waits_longer_than_a_call_for_a_file_that_is_locked_whole() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("app.db");
    let neighbour = connection(&path)?;
    neighbour.execute_batch("CREATE TABLE payments (amount); BEGIN EXCLUSIVE")?;
    let unlock = async {
        // A call gives up after 2 s.
        tokio::time::sleep(Duration::from_secs(3)).await;
        drop(neighbour);
    };
    tokio::join!(connect(&path), unlock).0?.enqueue(Pay(1)).await?;
    Ok(())
}

#[tokio::test]
async fn callers_behind_the_write_lock_do_not_add_up_their_waits_or_hold_up_reads() -> Result<()> {
    let queue = Queue::new().await?;
    let (id, store) = (queue.client.enqueue(Pay(1)).await?.id(), open(&queue).await?);
    let blocker = queue.connection()?;
    blocker.execute_batch("BEGIN IMMEDIATE")?;

    // Even a moment for each would take far longer than the test waits.
    let mut calls = tokio::task::JoinSet::new();
    for _ in 0..3000 {
        let (one, other) = (Arc::clone(&store), Arc::clone(&store));
        calls.spawn(async move { one.enqueue([job(|_| {})].into()).await.map(drop) });
        calls.spawn(async move { other.remove_schedule("nightly").await.map(drop) });
    }
    tokio::task::yield_now().await;
    assert!(store.job(id).await?.is_some() && store.counts(&[]).await?.len() == 1);
    assert_eq!(store.check(None, None).await?.damage, []);
    for result in tokio::time::timeout(PATIENCE, calls.join_all()).await? {
        assert!(matches!(result, Err(Error::Unavailable { .. })), "{result:?}");
    }
    drop(blocker);
    store.enqueue([job(|_| {})].into()).await?;
    assert_eq!(queue.read::<u32>("SELECT count(*) FROM winddown_jobs")?, 2);
    Ok(())
}
