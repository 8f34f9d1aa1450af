//! A backup that is restored with SQLite's backup API, while workers have the store open.

use anyhow::Result;
use winddown_core::Error;
use winddown_core::store::{AdminStore, JobStore};
use winddown_sqlite::migrations;
use winddown_sqlite::rusqlite::Connection;
use winddown_sqlite::rusqlite::backup::{Backup, StepResult};

use crate::support::{Pay, Queue, claim, claims, complete, job, join, next, open};

fn copy(from: &Connection, to: &mut Connection) -> Result<()> {
    assert!(matches!(Backup::new(from, to)?.step(-1)?, StepResult::Done));
    Ok(())
}

fn back_up(queue: &Queue) -> Result<Connection> {
    let mut backup = Connection::open(queue.path.with_file_name("backup.db"))?;
    copy(&queue.connection()?, &mut backup)?;
    Ok(backup)
}

#[tokio::test]
async fn a_worker_whose_results_are_lost_is_stopping_and_gone_at_its_next_call() -> Result<()> {
    for by_heartbeat in [true, false] {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        store.enqueue([(); 4].map(|()| job(|_| {})).into()).await?;
        let (worker, idle) = (join(&store).await?, join(&store).await?);
        let held = claims(worker.exchange(claim(1)).await?);
        let backup = back_up(&queue)?;
        worker.exchange(complete(2, &held)).await?;
        idle.exchange(claim(1)).await?;

        copy(&backup, &mut queue.connection()?)?;
        match by_heartbeat {
            true => assert!(!worker.heartbeat(0).await?.live),
            false => assert!(!worker.exchange(claim(3)).await?.live),
        }
        let orphans = idle.rescue(None, 10).await?;
        assert!(orphans.len() == 4 && orphans.iter().all(|orphan| orphan.stopping), "{orphans:?}");
        // To lose a poll that found nothing harms no one.
        assert!(idle.heartbeat(0).await?.live && idle.exchange(claim(2)).await?.live);
    }
    Ok(())
}

#[tokio::test]
async fn a_running_worker_works_the_restored_jobs_again() -> Result<()> {
    for older_than_the_join in [false, true] {
        let queue = Queue::new().await?;
        let id = queue.client.enqueue(Pay(1)).await?.id();
        let mut backup = back_up(&queue)?;
        let (worker, mut started) = queue.worker();
        let _worker = worker.build()?.start().await?;
        let (_, end) = next(&mut started).await?;
        if !older_than_the_join {
            copy(&queue.connection()?, &mut backup)?;
        }
        end.send(()).unwrap();
        queue.completed(id).await?;

        copy(&backup, &mut queue.connection()?)?;
        next(&mut started).await?.1.send(()).unwrap();
        queue.completed(id).await?;
        assert_eq!(queue.read::<u32>("SELECT crashes FROM winddown_jobs")?, 0);
        assert_eq!(open(&queue).await?.workers().await?.len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_backup_of_an_earlier_format_asks_for_a_restart() -> Result<()> {
    let queue = Queue::new().await?;
    let worker = join(&*open(&queue).await?).await?;
    let backup = Connection::open(queue.path.with_file_name("backup.db"))?;
    backup.execute_batch(migrations()[0].sql())?;

    copy(&backup, &mut queue.connection()?)?;
    let enqueued = queue.client.enqueue(Pay(1)).await;
    for error in [worker.heartbeat(0).await.unwrap_err(), enqueued.unwrap_err()] {
        assert!(matches!(&error, Error::Incompatible(text) if text.contains("restart")), "{error}");
    }
    Ok(())
}
