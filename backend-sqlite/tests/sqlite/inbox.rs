//! Admitting the jobs that `winddown_enqueue` leaves in the inbox.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use winddown_core::store::{AdminStore, Firing, JobStore, Key, Next, Schedule};
use winddown_core::{CancelCause, JobId, JobState, Reason};

use crate::support::{
    ENQUEUE, Pay, Queue, REJECT_STATEMENT, REJECT_TRANSACTION, check, claim, claims, complete,
    guard, job, join, next, open, pay,
};

const KEYED: &str = r#""key":{"name":"line","limit":9}"#;
const UNIQUE: &str = r#""unique":{"key":"one"}"#;
const INBOX: &str = "SELECT count(*) FROM winddown_inbox";
const JOBS: &str =
    "SELECT group_concat(args || ' ' || state, ', ' ORDER BY seq) FROM winddown_jobs";

/// Commits one job, under a new id.
fn commit(queue: &Queue, number: u32, fields: &str) -> Result<JobId> {
    let id = JobId::generate();
    queue.enqueue(&pay(number, &format!(r#""id":"{id}",{fields}"#))).map(|()| id)
}

#[tokio::test]
async fn a_large_inbox_is_admitted_in_parts_before_any_claim() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let worker = join(&store).await?;
    let between = (pay(2, KEYED) + ",").repeat(1100);
    queue.enqueue(&format!("[{0},{between}{0}]", pay(1, UNIQUE)))?;
    let reply = worker.exchange(claim(1)).await?;
    assert_eq!((reply.claimed.len(), reply.next_due), (0, Some(Duration::ZERO)));
    assert_eq!(queue.read::<u32>(INBOX)?, 102);
    assert_eq!(worker.exchange(claim(2)).await?.claimed.len(), 10);
    assert_eq!(queue.read::<u32>("SELECT count(*) FROM winddown_jobs WHERE args = '1'")?, 1);
    Ok(())
}

#[tokio::test]
async fn reads_answer_while_the_write_lock_is_held_and_see_no_damage() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let id = commit(&queue, 1, KEYED)?;
    let holder = queue.connection()?;
    holder.execute_batch("BEGIN IMMEDIATE")?;
    let (job, damage) = tokio::try_join!(async { Ok(store.job(id).await?) }, check(&store, false))?;
    assert_eq!((job.map(|job| job.state), damage), (Some(JobState::Waiting), vec![]));
    holder.execute_batch("ROLLBACK")?;
    assert_eq!(store.job(id).await?.map(|job| job.state), Some(JobState::Ready));
    Ok(())
}

#[tokio::test]
async fn reads_answer_while_the_store_refuses_writes() -> Result<()> {
    let queue = Queue::new().await?;
    let id = commit(&queue, 1, KEYED)?;
    queue.execute(
        "CREATE TRIGGER guard AFTER UPDATE ON winddown_jobs BEGIN SELECT * FROM missing; END",
    )?;
    assert_eq!(queue.client.job(id).await?.map(|job| job.state()), Some(JobState::Waiting));
    Ok(())
}

#[tokio::test]
async fn a_workers_writes_come_after_the_statement() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let worker = join(&store).await?;
    let holder = commit(&queue, 1, UNIQUE)?;
    let held = claims(worker.exchange(claim(1)).await?);

    commit(&queue, 2, UNIQUE)?;
    worker.settle(complete(0, &held).settlements.clone().into()).await?;
    commit(&queue, 3, &format!(r#""after":["{holder}"]"#))?;
    worker.prune(10).await?;
    assert_eq!(queue.read::<String>(JOBS)?, "1 completed, 3 ready");

    let (name, timing, template) = ("tick".to_owned(), "{}".to_owned(), "{}".to_owned());
    let schedule = Schedule { name, timing, template, next_at: 1 };
    store.put_schedule(&schedule).await?;
    commit(&queue, 4, KEYED)?;
    let jobs = vec![job(|job| job.key = Some(Key { name: "line".into(), limit: 1 }))];
    assert_eq!(worker.fire([Firing { schedule, next_at: 2, jobs }].into()).await?, 1);
    assert_eq!(queue.read::<String>(JOBS)?, "1 completed, 3 ready, 4 ready, 1 waiting");
    Ok(())
}

#[tokio::test]
async fn a_window_that_has_passed_still_keeps_out_a_job_that_came_within_it() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let windowed = r#""unique":{"key":"one","within_ms":600000}"#;
    store.job(commit(&queue, 1, windowed)?).await?;
    commit(&queue, 2, windowed)?;
    queue.execute(
        "UPDATE winddown_jobs SET created_at = created_at - 3600000;
         UPDATE winddown_unique_keys SET expires_at = expires_at - 3600000",
    )?;
    assert_eq!(join(&store).await?.prune(10).await?, 1);
    assert_eq!(queue.read::<String>(JOBS)?, "1 ready");
    Ok(())
}

#[tokio::test]
async fn a_parent_that_was_a_duplicate_counts_as_deleted() -> Result<()> {
    let queue = Queue::new().await?;
    commit(&queue, 1, UNIQUE)?;
    let parent = commit(&queue, 2, UNIQUE)?;
    let dependant = commit(&queue, 3, &format!(r#""after":["{parent}"]"#))?;
    commit(&queue, 4, &format!(r#""after":["{parent}"],"run_anyway":true"#))?;
    let dependant = queue.client.job(dependant).await?.context("no such job")?;
    assert_eq!(dependant.cancel_cause(), Some(CancelCause::Parent(parent)));
    assert_eq!(queue.read::<String>(JOBS)?, "1 ready, 3 cancelled, 4 ready");
    assert_eq!(check(&*open(&queue).await?, false).await?, []);
    Ok(())
}

#[tokio::test]
async fn a_rejected_job_holds_up_no_other_and_says_why() -> Result<()> {
    let bodies = REJECT_STATEMENT.into_iter().chain(REJECT_TRANSACTION);
    for (body, first) in
        bodies.flat_map(|body| ["exchange", "read", "enqueue"].map(|by| (body, by)))
    {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        let worker = join(&store).await?;
        guard(&queue, "new.args = '2'", body)?;
        let ids = [1, 1, 2, 3].map(|number| commit(&queue, number, KEYED).unwrap());
        match first {
            "exchange" => assert_eq!(worker.exchange(claim(1)).await?.claimed.len(), 3, "{body}"),
            "read" => drop(store.counts(&[]).await?),
            _ => drop(queue.client.enqueue(Pay(4)).key("line", 9).await?),
        }
        let waiting = "SELECT group_concat(args) FROM winddown_jobs WHERE state = 'waiting'";
        assert_eq!(queue.read::<String>(waiting)?, "2", "{body} {first}");
        assert_eq!(worker.exchange(claim(2)).await?.next_due, None, "{body} {first}");

        let why = queue.client.why(ids[2]).await?;
        let says =
            matches!(&why[0], Reason::Damaged { problem, .. } if problem.contains("rejected"));
        assert!(says, "{body}: {why:?}");
        for mended in [false, true] {
            let found =
                Vec::from_iter(check(&store, true).await?.iter().map(|d| (d.job, d.mended)));
            assert_eq!(found, [(Some(ids[2]), mended)], "{body}");
            queue.execute("DROP TRIGGER IF EXISTS guard")?;
        }
        assert_eq!(worker.exchange(claim(3)).await?.claimed.len(), 1, "{body}");
    }
    Ok(())
}

#[tokio::test]
async fn a_result_waits_for_the_whole_inbox_even_after_a_rejection() -> Result<()> {
    for body in REJECT_TRANSACTION {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        let worker = join(&store).await?;
        commit(&queue, 1, UNIQUE)?;
        let held = claims(worker.exchange(claim(1)).await?);
        guard(&queue, "new.args = '2'", body)?;
        let duplicates = vec![pay(3, UNIQUE); 1100].join(",");
        queue.enqueue(&format!("[{},{duplicates}]", pay(2, KEYED)))?;
        worker.exchange(complete(2, &held)).await?;
        queue.client.counts().await?;
        assert_eq!(queue.read::<String>(JOBS)?, "1 completed, 2 waiting", "{body}");
    }
    Ok(())
}

#[tokio::test]
async fn handing_a_job_back_waits_for_the_inbox_only_if_that_ends_it() -> Result<()> {
    for (cancelled, left) in [(false, 100), (true, 0)] {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        let worker = join(&store).await?;
        let id = commit(&queue, 1, UNIQUE)?;
        let mut exchange = complete(2, &claims(worker.exchange(claim(1)).await?));
        Arc::make_mut(&mut exchange).settlements[0].next = Next::Requeue;
        if cancelled {
            assert!(queue.client.cancel(id).await?);
        }
        queue.enqueue(&format!("[{}]", vec![pay(2, UNIQUE); 1100].join(",")))?;
        assert_eq!(worker.exchange(exchange).await?.refusals.stale, []);
        assert_eq!(queue.read::<u32>(INBOX)?, left);
    }
    Ok(())
}

#[tokio::test]
async fn a_worker_whose_stop_is_cancelling_does_not_wait_for_the_inbox() -> Result<()> {
    for (phase, any_left) in [(1, false), (2, true)] {
        for by_exchange in [true, false] {
            let queue = Queue::new().await?;
            let store = open(&queue).await?;
            let worker = join(&store).await?;
            commit(&queue, 1, UNIQUE)?;
            let exchange = complete(2, &claims(worker.exchange(claim(1)).await?));
            worker.heartbeat(phase).await?;
            queue.enqueue(&format!("[{}]", vec![pay(2, KEYED); 2100].join(",")))?;
            let refusals = match by_exchange {
                true => worker.exchange(exchange).await?.refusals,
                false => worker.settle(exchange.settlements.clone().into()).await?,
            };
            assert_eq!((refusals.stale.len(), queue.read::<u32>(INBOX)? > 0), (0, any_left));
            let completed = "SELECT count(*) FROM winddown_jobs WHERE state = 'completed'";
            assert_eq!(queue.read::<u32>(completed)?, 1);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_completion_in_a_transaction_comes_after_the_statement() -> Result<()> {
    let queue = Queue::new().await?;
    let parent = queue.client.enqueue(Pay(1)).await?.id();
    let line = r#""key":{"name":"line","limit":1}"#;
    queue.client.job(commit(&queue, 2, &format!(r#"{line},"after":["{parent}"]"#))?).await?;
    let (worker, mut started) = queue.worker();
    let _worker = worker.build()?.start().await?;
    let (ctx, _end) = next(&mut started).await?;

    // In one transaction, so that the worker cannot admit the job first.
    let connection = queue.connection()?;
    connection.execute_batch("BEGIN IMMEDIATE")?;
    connection.execute(ENQUEUE, [pay(3, line)])?;
    ctx.complete_in(&connection, &1)?;
    let jobs: String = connection.query_row(JOBS, [], |row| row.get(0))?;
    assert_eq!(jobs, "1 completed, 2 waiting, 3 ready");
    Ok(())
}

#[tokio::test]
async fn a_duplicate_that_cannot_be_removed_is_cancelled() -> Result<()> {
    let refer = |when| {
        format!(
            "CREATE TABLE mine (job REFERENCES winddown_jobs (id) DEFERRABLE INITIALLY {when});
             INSERT INTO mine SELECT id FROM winddown_jobs"
        )
    };
    let raise = |what| {
        format!(
            "CREATE TRIGGER guard BEFORE DELETE ON winddown_jobs BEGIN SELECT RAISE({what}); END"
        )
    };
    let triggers = ["ABORT, 'no'", "ROLLBACK, 'no'", "IGNORE"].map(raise);
    for keeper in ["IMMEDIATE", "DEFERRED"].map(refer).into_iter().chain(triggers) {
        let queue = Queue::new().await?;
        let (holder, duplicate) = (commit(&queue, 1, UNIQUE)?, commit(&queue, 2, UNIQUE)?);
        queue.execute(&keeper)?;
        let job = queue.client.job(duplicate).await?.context("no such job")?;
        assert_eq!(job.cancel_cause(), Some(CancelCause::Replaced(holder)), "{keeper}");
        assert!(!queue.client.retry(duplicate).await?, "{keeper}");
        assert!(queue.client.cancel(holder).await?);
        assert_eq!(check(&*open(&queue).await?, true).await?, [], "{keeper}");
        assert_eq!(queue.read::<String>(JOBS)?, "1 cancelled, 2 cancelled", "{keeper}");
    }
    Ok(())
}

#[tokio::test]
async fn a_job_that_was_set_aside_and_cancelled_is_still_unique_at_a_retry() -> Result<()> {
    let queue = Queue::new().await?;
    guard(&queue, "new.args = '1' AND new.state = 'ready'", REJECT_STATEMENT[0])?;
    let (aside, holder) = (commit(&queue, 1, UNIQUE)?, commit(&queue, 2, UNIQUE)?);
    assert!(queue.client.cancel(aside).await?);
    queue.execute("DROP TRIGGER guard")?;
    assert!(!queue.client.retry(aside).await?);
    assert!(queue.client.cancel(holder).await? && queue.client.retry(aside).await?);
    queue.client.job(commit(&queue, 3, UNIQUE)?).await?;
    assert_eq!(queue.read::<String>(JOBS)?, "1 ready, 2 cancelled");
    Ok(())
}

#[tokio::test]
async fn damage_in_the_inbox_stays_with_its_job_and_is_mended() -> Result<()> {
    for (damage, found, jobs) in [
        ("UPDATE winddown_inbox SET uniqueness = '{}' WHERE seq = 1", 1, "1 failed, "),
        (
            "UPDATE winddown_inbox SET uniqueness = CAST(x'ff' AS TEXT) WHERE seq = 1",
            1,
            "1 failed, ",
        ),
        ("UPDATE winddown_jobs SET args = '[' WHERE seq = 1", 1, "[ failed, "),
        ("UPDATE winddown_inbox SET job = x'00' WHERE seq = 1", 1, "1 ready, "),
        ("UPDATE winddown_inbox SET job = x'00', problem = '' WHERE seq = 1", 2, "1 ready, "),
        ("UPDATE winddown_jobs SET state = 'ready' WHERE seq = 1", 0, "1 ready, "),
        ("DELETE FROM winddown_jobs WHERE seq = 1", 0, ""),
    ] {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        commit(&queue, 1, r#""unique":{"by_args":true}"#)?;
        let sound = commit(&queue, 2, KEYED)?;
        queue.execute(damage)?;
        assert_eq!(store.job(sound).await?.map(|job| job.state), Some(JobState::Ready), "{damage}");
        assert_eq!(check(&store, false).await?.len(), found, "{damage}");
        assert!(check(&store, true).await?.iter().all(|found| found.mended), "{damage}");
        assert_eq!(check(&store, false).await?, [], "{damage}");
        assert_eq!(queue.read::<String>(JOBS)?, format!("{jobs}2 ready"), "{damage}");
        assert_eq!(queue.read::<u32>(INBOX)?, 0, "{damage}");
    }
    Ok(())
}
