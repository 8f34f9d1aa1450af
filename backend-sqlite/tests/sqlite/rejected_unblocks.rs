//! The application's trigger or foreign key rejects the change to a job that is being unblocked.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use winddown_core::JobId;
use winddown_core::store::{Action, AdminStore, Exchange, JobStore, Key, NewJob, Parents};

use crate::support::{
    Queue, REJECT_STATEMENT, REJECT_TRANSACTION, claim, claims, complete, guard, job, join, open,
};

const KEPT: &str = "new.args = 'kept'";
const WAITING: &str = "SELECT count(*) FROM winddown_jobs WHERE state = 'waiting'";

fn idle(number: i64) -> Arc<Exchange> {
    Arc::new(Exchange::builder().number(number).build())
}

fn dependant(parent: JobId, args: &str) -> NewJob {
    job(|job| {
        job.args = args.to_owned();
        job.parents = Some(Parents::builder().ids(vec![parent]).build());
    })
}

/// Two stored unblocks: the line of a job that is `kept`, and then a line of `sound` jobs.
fn store_lines(queue: &Queue, sound: u32) -> Result<()> {
    queue.execute(&format!(
        "WITH RECURSIVE jobs (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM jobs WHERE n < {sound})
         INSERT INTO winddown_jobs (kind, args, state, key, key_limit, place)
         SELECT 'pay', iif(n, '1', 'kept'), 'waiting', iif(n, 'b', 'a'), {sound}, n + 1 FROM jobs;
         INSERT INTO winddown_unblocks (key) VALUES ('a'), ('b')"
    ))
}

async fn sound_unblocks_go_on_at_once(body: &str) -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    // More than one exchange unblocks.
    store_lines(&queue, 2100)?;
    guard(&queue, KEPT, body)?;
    let worker = join(&store).await?;
    assert_eq!(worker.exchange(idle(1)).await?.next_due, Some(Duration::ZERO), "{body}");
    worker.exchange(idle(2)).await?;
    assert_eq!(queue.read::<u32>(WAITING)?, 1, "{body}");
    assert_eq!(worker.exchange(idle(3)).await?.next_due, None, "{body}");
    assert_eq!(worker.exchange(claim(4)).await?.claimed.len(), 10, "{body}");
    queue.execute("DROP TRIGGER guard")?;
    worker.exchange(idle(5)).await?;
    assert_eq!(queue.read::<u32>(WAITING)?, 0, "{body}");
    Ok(())
}

#[tokio::test]
async fn a_stored_unblock_that_is_rejected_does_not_slow_the_others() -> Result<()> {
    for body in REJECT_STATEMENT {
        sound_unblocks_go_on_at_once(body).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_stored_unblock_that_fails_its_transaction_fails_no_exchange() -> Result<()> {
    for body in REJECT_TRANSACTION {
        sound_unblocks_go_on_at_once(body).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_dependant_that_is_rejected_holds_up_no_sibling() -> Result<()> {
    for body in REJECT_STATEMENT {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        let parent = job(|_| {});
        let dependants = ["kept", "1", "kept", "1", "1"].map(|args| dependant(parent.id, args));
        store.enqueue([parent].into_iter().chain(dependants).collect()).await?;
        guard(&queue, KEPT, body)?;
        let worker = join(&store).await?;
        let held = claims(worker.exchange(claim(1)).await?);
        let reply = worker.exchange(complete(2, &held)).await?;
        assert_eq!((reply.claimed.len(), reply.next_due), (3, None), "{body}");
        queue.execute("DROP TRIGGER guard")?;
        assert_eq!(worker.exchange(claim(3)).await?.claimed.len(), 2, "{body}");
    }
    Ok(())
}

/// Up to 64 unblocks share a savepoint, so these need three.
#[tokio::test]
async fn a_dependant_that_is_rejected_holds_up_none_of_other_parents_that_end_with_its_own()
-> Result<()> {
    for body in REJECT_STATEMENT {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        let pair = |n| {
            let parent = job(|_| {});
            let dependant = dependant(parent.id, if n % 70 == 30 { "kept" } else { "1" });
            [parent, dependant]
        };
        store.enqueue((0..150).flat_map(pair).collect()).await?;
        guard(&queue, KEPT, body)?;
        let (worker, mut all) = (join(&store).await?, claim(1));
        Arc::make_mut(&mut all).wants[0].limit = 150;
        let held = claims(worker.exchange(all).await?);
        worker.exchange(complete(2, &held)).await?;
        assert_eq!((held.len(), queue.read::<u32>(WAITING)?), (150, 2), "{body}");
        queue.execute("DROP TRIGGER guard")?;
        worker.exchange(idle(3)).await?;
        assert_eq!(queue.read::<u32>(WAITING)?, 0, "{body}");
    }
    Ok(())
}

#[tokio::test]
async fn more_rejected_dependants_than_one_call_tries_keep_no_worker_busy() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let parent = job(|_| {});
    let dependants: Vec<_> = (0..2100).map(|_| dependant(parent.id, "kept")).collect();
    store.enqueue([parent].into_iter().chain(dependants).collect()).await?;
    guard(&queue, KEPT, REJECT_STATEMENT[0])?;
    let worker = join(&store).await?;
    let held = claims(worker.exchange(claim(1)).await?);
    worker.exchange(complete(2, &held)).await?;
    let wakes = || queue.read::<i64>("SELECT wakes FROM winddown_meta");
    let before = wakes()?;
    assert_eq!((worker.exchange(claim(3)).await?.next_due, wakes()?), (None, before));
    Ok(())
}

#[tokio::test]
async fn a_job_ends_though_the_change_to_one_that_waits_for_it_is_rejected() -> Result<()> {
    for body in REJECT_STATEMENT.into_iter().chain(REJECT_TRANSACTION) {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        let worker = join(&store).await?;
        guard(&queue, KEPT, body)?;
        // Each has a dependant, and a job in its key's line.
        let enqueue = async |name: &str| {
            let key = Some(Key { name: name.into(), limit: 1 });
            let first = job(|job| job.key = key.clone());
            let behind = job(|job| (job.key, job.args) = (key, "kept".into()));
            let id = first.id;
            store.enqueue([first, behind, dependant(id, "kept")].into()).await.map(|_| id)
        };
        enqueue("exchanged").await?;
        enqueue("settled").await?;
        let held = claims(worker.exchange(claim(1)).await?);
        worker.exchange(complete(2, &held[..1])).await?;
        worker.settle(complete(0, &held[1..]).settlements.clone().into()).await?;
        let cancelled = enqueue("cancelled").await?;
        store.change(&[cancelled], &[], Action::Cancel { keep: Duration::ZERO }).await?;
        let ends = "SELECT group_concat(state) FROM winddown_jobs WHERE state <> 'waiting'";
        assert_eq!(queue.read::<String>(ends)?.matches("completed").count(), 2, "{body}");
        assert_eq!(queue.read::<u32>(WAITING)?, 6, "{body}");
        queue.execute("DROP TRIGGER guard")?;
        assert_eq!(worker.exchange(claim(3)).await?.claimed.len(), 6, "{body}");
    }
    Ok(())
}
