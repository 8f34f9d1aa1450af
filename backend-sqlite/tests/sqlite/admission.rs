//! Unique keys, keys and dependants inside the application's transactions.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::sync::mpsc;
use tokio::time::timeout;
use winddown_core::store::{
    AdminStore, Expired, JobStore, Key, Next, Parents, Settlement, Transaction, UniqueKey, Write,
};
use winddown_core::{JobId, JobState};
use winddown_sqlite::SqliteStore;
use winddown_sqlite::rusqlite::Connection;

use crate::support::{PATIENCE, Queue, claim, job, join, open};

/// Enqueues a job with the one unique key, and returns the id that its caller is given.
fn enqueue_unique(store: &Arc<SqliteStore>, connection: &Connection, id: JobId) -> Result<JobId> {
    let unique = UniqueKey::builder().key("0".repeat(32)).build();
    let write = Write::Enqueue(vec![job(|job| (job.id, job.unique) = (id, Some(unique)))]);
    let given = connection.apply(Ok((Arc::clone(store), write)), move |written| match written {
        winddown_core::store::Written::Enqueued(met) => Ok(met.first().map_or(id, |it| it.holder)),
        other => Err(winddown_core::Error::Invalid(format!("an enqueue gave {other:?}"))),
    });
    Ok(given?)
}

#[tokio::test]
async fn of_two_open_transactions_with_one_unique_key_the_first_to_commit_holds_it() -> Result<()> {
    /// SQLite's busy handler is a plain function, so it can reach only a static.
    static BLOCKED: std::sync::Mutex<Option<mpsc::UnboundedSender<()>>> =
        std::sync::Mutex::new(None);
    for end in ["ROLLBACK", "COMMIT"] {
        let queue = Queue::new().await?;
        let (store, ids) = (open(&queue).await?, [JobId::generate(), JobId::generate()]);
        #[allow(unused_mut, reason = "only some of the supported rusqlite versions need it")]
        let (first, mut second) = (queue.connection()?, queue.connection()?);
        first.execute_batch("BEGIN")?;
        assert_eq!(enqueue_unique(&store, &first, ids[0])?, ids[0]);

        let (blocked, mut is_blocked) = mpsc::unbounded_channel();
        *BLOCKED.lock().unwrap() = Some(blocked);
        second.busy_handler(Some(|_| {
            BLOCKED.lock().unwrap().take().inspect(|blocked| blocked.send(()).unwrap());
            std::thread::sleep(Duration::from_millis(1));
            true
        }))?;
        let same_store = Arc::clone(&store);
        let given = tokio::task::spawn_blocking(move || {
            second.execute_batch("BEGIN")?;
            let given = enqueue_unique(&same_store, &second, ids[1])?;
            second.execute_batch("COMMIT")?;
            anyhow::Ok(given)
        });
        timeout(PATIENCE, is_blocked.recv()).await.context("the second did not wait")?;
        first.execute_batch(end)?;

        let holder = if end == "COMMIT" { ids[0] } else { ids[1] };
        assert_eq!(given.await??, holder);
        for id in ids {
            assert_eq!(store.job(id).await?.is_some(), id == holder);
        }
        first.execute_batch("BEGIN")?;
        assert_eq!(enqueue_unique(&store, &first, JobId::generate())?, holder);
    }
    Ok(())
}

#[tokio::test]
async fn a_completion_unblocks_its_line_and_dependants_only_if_it_commits() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let keyed = || job(|job| job.key = Some(Key { name: "tenant".into(), limit: 1 }));
    let (first, behind) = (keyed(), keyed());
    let dependant = job(|job| job.parents = Some(Parents::builder().ids(vec![first.id]).build()));
    let waiting = [behind.id, dependant.id];
    store.enqueue([first, behind, dependant].into()).await?;
    let held = join(&store).await?;
    let claimed = held.exchange(claim(1)).await?.claimed;
    assert_eq!(claimed.len(), 1);

    let other = join(&*open(&queue).await?).await?;
    let mut connection = queue.connection()?;
    let complete = || {
        let next = Next::Finish { state: JobState::Completed, output: None, keep: PATIENCE };
        let settlement =
            Settlement::builder().job(claimed[0].claim.job).token(claimed[0].claim.token);
        Ok((Arc::clone(&store), Write::Settle(settlement.next(next).build())))
    };
    let tx = connection.transaction()?;
    tx.apply(complete(), |_| Ok(()))?;
    tx.rollback()?;
    assert_eq!(other.exchange(claim(1)).await?.claimed, []);
    for id in waiting {
        assert_eq!(store.job(id).await?.context("no job")?.state, JobState::Waiting);
    }

    let tx = connection.transaction()?;
    tx.apply(complete(), |_| Ok(()))?;
    tx.commit()?;
    timeout(PATIENCE, other.wait()).await.context("the other worker was not woken")?;
    let mut unblocked = other.exchange(claim(2)).await?.claimed;
    unblocked.sort_by_key(|job| job.claim.job);
    assert_eq!(unblocked.iter().map(|job| job.claim.job).collect::<Vec<_>>(), waiting);
    Ok(())
}

#[tokio::test]
async fn heartbeats_idle_upkeep_and_reads_need_no_write_lock() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let worker = join(&store).await?;
    let blocker = queue.connection()?;
    blocker.execute_batch("BEGIN IMMEDIATE")?;

    let beat = worker.heartbeat(3).await?;
    assert!(beat.live && worker.heartbeat(1).await?.live);
    assert_eq!(worker.rescue(Some(Expired::before(beat.now)), 10).await?, []);
    assert_eq!(worker.prune(10).await?, 0);
    assert_eq!(worker.due_schedules(None, beat.now, 10).await?, []);
    assert_eq!(store.queues(&[]).await?, []);
    assert_eq!(store.workers().await?[0].phase, 3);
    Ok(())
}
