use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use winddown_core::{Backoff, Context, Error, Event, Fate, JobOptions, JobState, Worker};
use winddown_sqlite::rusqlite::{Transaction, TransactionBehavior};

use crate::support::{PATIENCE, Pay, Queue, connect, connection, next, patient};

/// Makes a payment and completes the job in one transaction, which `end` commits or not.
fn pay(path: &Path, ctx: &Context, end: impl FnOnce(Transaction<'_>) -> Result<()>) -> Result<()> {
    let mut connection = connection(path)?;
    let tx = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    tx.execute("INSERT INTO payments VALUES (5)", [])?;
    ctx.complete_in(&tx, &99)?;
    end(tx)
}

#[tokio::test]
async fn jobs_exist_only_if_the_transaction_commits() -> Result<()> {
    let queue = Queue::new().await?;
    let (worker, mut started) = queue.worker();
    let _worker = worker.poll_interval(PATIENCE * 10).build()?.start().await?;
    let mut connection = queue.connection()?;

    let tx = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let undone = queue.client.enqueue_many([Pay(1), Pay(2)]).tx(&tx)?;
    tx.rollback()?;
    let tx = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let id = queue.client.enqueue(Pay(3)).priority(5).tx(&tx)?.id();
    assert!(queue.client.job(id).await?.is_none());
    tx.commit()?;

    assert_eq!(next(&mut started).await?.0.id(), id);
    assert!(queue.client.job(undone[0].id()).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_transaction_on_another_file_is_refused() -> Result<()> {
    let (queue, other) = (Queue::new().await?, Queue::new().await?);
    let error = queue.client.enqueue(Pay(1)).tx(&other.connection()?.transaction()?).unwrap_err();
    assert!(error.to_string().contains("not on the queue's file"), "{error}");
    assert_eq!(other.client.counts().await?.unfinished(), 0);
    Ok(())
}

#[tokio::test]
async fn a_connection_that_is_not_in_a_transaction_is_refused() -> Result<()> {
    let queue = Queue::new().await?;
    let id = queue.client.enqueue(Pay(1)).max_attempts(1).await?.id();
    let (worker, mut started) = queue.worker();
    let _worker = worker.build()?.start().await?;
    let (ctx, end) = next(&mut started).await?;

    let connection = queue.connection()?;
    let enqueued = queue.client.enqueue(Pay(2)).tx(&connection);
    for error in [enqueued.unwrap_err(), ctx.complete_in(&connection, &99).unwrap_err()] {
        assert!(matches!(&error, Error::Invalid(text) if text.contains("begin one")), "{error}");
    }
    end.send(()).unwrap();
    assert_eq!(queue.client.wait(id).await?.state(), JobState::Failed);
    assert_eq!(queue.client.counts().await?.unfinished(), 0);
    Ok(())
}

#[tokio::test]
async fn plain_sql_enqueues_and_a_bad_row_holds_up_no_other() -> Result<()> {
    let queue = Queue::new().await?;
    let (worker, mut started) = queue.worker();
    let _worker = worker.poll_interval(PATIENCE * 10).build()?.start().await?;
    queue.connection()?.execute_batch(
        "INSERT INTO winddown_jobs (kind, args, options) VALUES ('pay', CAST(x'ff' AS TEXT), '?');
         INSERT INTO winddown_jobs (kind, args) VALUES ('pay', '7');",
    )?;
    let (ctx, end) = next(&mut started).await?;
    end.send(()).unwrap();
    assert_eq!(queue.completed(ctx.id()).await?.output(), Some("7"));
    Ok(())
}

#[tokio::test]
async fn a_job_completes_with_its_effects_or_not_at_all() -> Result<()> {
    let queue = Queue::new().await?;
    let id = queue.client.enqueue(Pay(1)).await?.id();
    let (worker, mut started) = queue.worker();
    let worker = worker.stop_policy(patient()).build()?.start().await?;

    let (stale, fail) = next(&mut started).await?;
    pay(&queue.path, &stale, |tx| Ok(tx.rollback()?))?;
    drop(fail);
    let (ctx, end) = next(&mut started).await?;
    let refused = pay(&queue.path, &stale, |tx| Ok(tx.commit()?)).unwrap_err();
    assert!(matches!(refused.downcast_ref(), Some(Error::Stale)), "{refused}");
    assert_eq!(queue.payments()?, 0);

    pay(&queue.path, &ctx, |tx| Ok(tx.commit()?))?;
    let stopped = worker.stop();
    end.send(()).unwrap();
    let report = stopped.await;
    assert!(report.is_clean() && report.ids(Fate::Completed) == [id], "{report}");
    let job = queue.completed(id).await?;
    assert_eq!((job.output(), job.attempts(), queue.payments()?), (Some("99"), 2, 1));
    Ok(())
}

#[tokio::test]
async fn a_completion_that_is_never_committed_fails_the_attempt() -> Result<()> {
    let queue = Queue::new().await?;
    let id = queue
        .client
        .enqueue(Pay(1))
        .options(JobOptions::new().backoff(Backoff::fixed(Duration::ZERO)))
        .await?
        .id();
    let (worker, mut started) = queue.worker();
    let worker = worker.build()?;
    let (mut events, _worker) = (worker.events(), worker.start().await?);
    for (commit, expected) in [(false, Fate::Failed), (true, Fate::Completed)] {
        let (ctx, end) = next(&mut started).await?;
        pay(&queue.path, &ctx, |tx| Ok(if commit { tx.commit() } else { tx.rollback() }?))?;
        end.send(()).unwrap();
        let (fate, error, saved) = loop {
            match tokio::time::timeout(PATIENCE, events.next()).await?.unwrap() {
                Event::Ended { fate: Fate::Unstarted, .. } => {}
                Event::Ended { fate, error, saved, .. } => break (fate, error, saved),
                _ => {}
            }
        };
        assert_eq!((fate, error.is_none(), saved), (expected, commit, true));
    }
    let job = queue.completed(id).await?;
    assert!(job.history()[0].error().unwrap().contains("did not commit"), "{job:?}");
    assert_eq!((job.output(), job.attempts(), queue.payments()?), (Some("99"), 2, 1));
    Ok(())
}

/// The test starts itself again as the worker that dies.
#[cfg(unix)]
#[tokio::test]
async fn a_kill_on_either_side_of_the_commit_pays_once() -> Result<()> {
    const NAME: &str = "transactions::a_kill_on_either_side_of_the_commit_pays_once";
    async fn handle(Pay(commit): Pay, ctx: Context, (path, die): (PathBuf, bool)) -> Result<u32> {
        let end = move |tx: Transaction<'_>| {
            use rustix::process::{Signal, getpid, kill_process};
            if commit == 1 || !die {
                tx.execute_batch("COMMIT")?;
            }
            if die {
                kill_process(getpid(), Signal::KILL)?;
            }
            Ok(())
        };
        ctx.blocking(move |ctx| pay(&path, ctx, end)).await?.map(|()| 99)
    }
    let worker = async |path: &Path, die| {
        let worker =
            Worker::builder(connect(path).await?).handle_with(&(path.to_owned(), die), handle);
        anyhow::Ok(worker.stop_policy(patient()).build()?.start().await?)
    };
    if let Some(path) = std::env::var_os("WINDDOWN_TEST_DIE_IN") {
        let _worker = worker(path.as_ref(), true).await?;
        tokio::time::sleep(Duration::from_secs(60)).await;
        anyhow::bail!("the handler did not run");
    }
    for (commit, crashes) in [(0, 1), (1, 0)] {
        let queue = Queue::new().await?;
        let id = queue.client.enqueue(Pay(commit)).await?.id();
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        let killed =
            command.args(["--exact", NAME]).env("WINDDOWN_TEST_DIE_IN", &queue.path).output();
        assert_eq!((killed.await?.status.code(), queue.payments()?), (None, commit));

        let worker = worker(&queue.path, false).await?;
        let job = queue.completed(id).await?;
        assert!(worker.stop().await.is_clean());
        assert_eq!((job.crashes(), queue.payments()?), (crashes, 1));
    }
    Ok(())
}
