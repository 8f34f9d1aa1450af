//! What only sqlx has: a future that can be dropped, a runtime, a pool, and its own `Transaction`.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use sqlx::{ConnectOptions, Connection, Executor, SqlitePool};
use tokio::time::{sleep, timeout};
use winddown_core::store::{Transaction, Write};
use winddown_core::{Context, Error, Worker};

use crate::drivers::sqlx_options;
use crate::support::{PATIENCE, Pay, Queue, job, open, patient};

const IMMEDIATE: &str = "BEGIN IMMEDIATE";
const PAY: &str = "INSERT INTO payments VALUES (5)";

/// Drops the future at the wait that follows so many others, unless it ends first.
async fn drop_after<T>(mut waits: u32, mut future: impl Future<Output = T> + Unpin) -> Option<T> {
    poll_fn(|cx| match std::pin::Pin::new(&mut future).poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending if waits == 0 => Poll::Ready(None),
        Poll::Pending => {
            waits -= 1;
            Poll::Pending
        }
    })
    .await
}

#[tokio::test]
async fn a_write_that_is_dropped_at_any_point_is_whole_or_absent_and_frees_its_thread() -> Result<()>
{
    const JOBS: u32 = 5;
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    // With no room to spare for the commands that undo a write.
    let options = sqlx_options(&queue.path).command_buffer_size(1).pragma("synchronous", "OFF");
    let mut connection = options.connect().await?;
    let (mut undone, mut ended, mut round) = (0, 0, 0);
    // The number of waits varies from one write to the next.
    while ended < 3 || undone < 3 {
        assert!(round < 2000, "{ended} writes ended, and {undone} were undone part way");
        let mut tx = connection.begin_with(IMMEDIATE).await?;
        tx.execute("DELETE FROM winddown_jobs").await?;
        tx.execute(PAY).await?;
        let changes = || sqlx::query_scalar::<_, i64>("SELECT total_changes()");
        let before = changes().fetch_one(&mut *tx).await?;
        let write = Write::Enqueue((0..JOBS).map(|_| job(|_| {})).collect());
        let write = Transaction::apply(&mut tx, Ok((Arc::clone(&store), write)), |_| Ok(()));
        let result = drop_after(round % 64, write).await.transpose()?;
        let began = changes().fetch_one(&mut *tx).await? > before;
        tx.commit().await?;

        round += 1;
        let jobs: u32 = queue.read("SELECT count(*) FROM winddown_jobs")?;
        assert!(jobs == JOBS || jobs == 0 && result.is_none(), "{jobs} jobs in round {round}");
        assert_eq!(queue.payments()?, round);
        ended += u32::from(result.is_some());
        undone += u32::from(began && jobs == 0);
    }
    // Each thread holds the store.
    let threads_end = async {
        while Arc::strong_count(&store) > 1 {
            sleep(Duration::from_millis(1)).await;
        }
    };
    Ok(timeout(PATIENCE, threads_end).await?)
}

#[tokio::test]
async fn a_write_that_waits_for_the_lock_can_be_dropped_at_once() -> Result<()> {
    let queue = Queue::new().await?;
    let mut connection = sqlx_options(&queue.path).connect().await?;
    let blocker = queue.connection()?;
    blocker.execute_batch(IMMEDIATE)?;
    let mut tx = connection.begin().await?;
    let write = queue.client.enqueue(Pay(1)).tx(&mut tx);
    assert!(timeout(Duration::from_millis(200), write).await.is_err());
    drop(blocker);
    tx.execute(PAY).await?;
    tx.commit().await?;
    assert_eq!((queue.client.counts().await?.unfinished(), queue.payments()?), (0, 1));
    Ok(())
}

#[test]
fn a_write_needs_no_blocking_thread_of_the_runtime() -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().max_blocking_threads(1).build()?.block_on(async {
        let queue = Queue::new().await?;
        let pool = SqlitePool::connect_with(sqlx_options(&queue.path)).await?;
        let (_open, gate) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || gate.recv());
        let mut tx = pool.begin_with(IMMEDIATE).await?;
        let id = timeout(PATIENCE, queue.client.enqueue(Pay(1)).tx(&mut tx)).await??.id();
        tx.commit().await?;
        assert!(queue.client.job(id).await?.is_some());
        Ok(())
    })
}

/// sqlx takes this transaction for an open one.
#[tokio::test]
async fn a_transaction_that_the_applications_own_statement_rolled_back_is_refused() -> Result<()> {
    let queue = Queue::new().await?;
    queue.execute("CREATE TABLE strict_one (a NOT NULL ON CONFLICT ROLLBACK)")?;
    let mut connection = sqlx_options(&queue.path).connect().await?;
    let mut tx = connection.begin_with(IMMEDIATE).await?;
    tx.execute("INSERT INTO strict_one VALUES (NULL)").await.unwrap_err();
    let error = queue.client.enqueue(Pay(1)).tx(&mut tx).await.unwrap_err();
    assert!(matches!(&error, Error::Invalid(text) if text.contains("winddown::begin")), "{error}");
    assert_eq!(queue.client.counts().await?.unfinished(), 0);
    Ok(())
}

#[tokio::test]
async fn beside_a_busy_worker_only_a_deferred_transaction_finds_the_file_locked() -> Result<()> {
    async fn pay(Pay(n): Pay, ctx: Context, pool: SqlitePool) -> Result<u32> {
        let mut tx = pool.begin_with(IMMEDIATE).await?;
        tx.execute(PAY).await?;
        ctx.complete_in(&mut tx, &n).await?;
        Ok(tx.commit().await.map(|()| n)?)
    }
    const READ: &str = "SELECT count(*) FROM payments";
    let queue = Queue::new().await?;
    let pool = SqlitePool::connect_with(sqlx_options(&queue.path)).await?;
    let worker = Worker::builder(queue.client.clone()).handle_with(&pool, pay).concurrency(2);
    let worker = worker.stop_policy(patient()).build()?.start().await?;

    // The worker writes between this one's read and its write.
    let mut tx = pool.begin().await?;
    tx.execute(READ).await?;
    queue.completed(queue.client.enqueue(Pay(0)).await?.id()).await?;
    let error = tx.execute(PAY).await.unwrap_err();
    assert!(error.to_string().contains("database is locked"), "{error}");
    tx.rollback().await?;

    let mut jobs = queue.client.enqueue_many((0..50).map(Pay)).await?;
    for n in 0..50 {
        let mut tx = pool.begin_with(IMMEDIATE).await?;
        tx.execute(READ).await?;
        tx.execute(PAY).await?;
        jobs.push(queue.client.enqueue(Pay(n)).tx(&mut tx).await?);
        tx.commit().await?;
    }
    for job in jobs {
        assert_eq!(queue.completed(job.id()).await?.attempts(), 1);
    }
    assert!(worker.stop().await.is_clean());
    assert_eq!(queue.payments()?, 151);
    Ok(())
}
