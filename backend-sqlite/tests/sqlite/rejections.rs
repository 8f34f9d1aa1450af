//! The application's triggers, constraints and foreign keys on the table of jobs.

use anyhow::Result;
use winddown_core::Error;
use winddown_core::store::{JobStore, WorkerStore};

use crate::support::{Queue, claim, claims, complete, job, join, open};

const REFERENCE: &str = "CREATE TABLE mine (job REFERENCES winddown_jobs (seq)";

fn is_rejection(error: &Error) -> bool {
    matches!(error, Error::Store { rejected: true, .. })
}

#[tokio::test]
async fn a_rejected_exchange_changes_nothing_and_its_number_may_come_again() -> Result<()> {
    let deferred = format!("{REFERENCE} DEFERRABLE INITIALLY DEFERRED);");
    for (setup, body, reason) in [
        ("", "SELECT RAISE(ABORT, 'not this one')", "not this one"),
        ("", "SELECT RAISE(FAIL, 'not this one')", "not this one"),
        ("", "SELECT RAISE(ROLLBACK, 'not this one')", "not this one"),
        ("", "SELECT json_extract(new.state, '$.a')", "malformed JSON"),
        ("CREATE TABLE mine (n CHECK (n > 0));", "INSERT INTO mine VALUES (0)", "CHECK"),
        (&deferred, "INSERT INTO mine VALUES (99)", "FOREIGN KEY"),
    ] {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        store.enqueue([(); 12].map(|()| job(|_| {})).into()).await?;
        let worker = join(&store).await?;
        let mut held = claims(worker.exchange(claim(1)).await?);
        queue.execute(&format!(
            "{setup} CREATE TRIGGER guard AFTER UPDATE ON winddown_jobs
             WHEN new.seq = 5 AND new.state = 'completed' BEGIN {body}; END"
        ))?;
        let watcher = queue.connection()?;
        let commits = || watcher.query_row("PRAGMA data_version", [], |row| row.get::<_, i64>(0));
        let before = commits()?;

        let error = worker.exchange(complete(2, &held)).await.unwrap_err();
        assert!(is_rejection(&error) && error.to_string().contains(reason), "{body}: {error:?}");
        assert_eq!(commits()?, before, "{body}");
        held.remove(4);
        let reply = worker.exchange(complete(2, &held)).await?;
        assert!(reply.live && reply.refusals.stale.is_empty() && reply.claimed.len() == 2);
        let completed = "SELECT count(*) FROM winddown_jobs WHERE state = 'completed'";
        assert_eq!(queue.read::<u32>(completed)?, 9);
    }
    Ok(())
}

#[tokio::test]
async fn a_trigger_that_fails_for_every_job_is_no_rejection() -> Result<()> {
    let queue = Queue::new().await?;
    let broken = "CREATE TRIGGER broken AFTER INSERT ON winddown_jobs BEGIN DELETE FROM gone; END";
    queue.execute(broken)?;
    let error = open(&queue).await?.enqueue([job(|_| {})].into()).await.unwrap_err();
    assert!(matches!(error, Error::Store { rejected: false, .. }), "{error:?}");
    Ok(())
}

/// A statement's `OR FAIL` would take the place of the `OR REPLACE` in the triggers that it fires.
#[tokio::test]
async fn a_trigger_keeps_its_own_way_with_conflicts() -> Result<()> {
    let queue = Queue::new().await?;
    let body = "ON winddown_jobs BEGIN INSERT OR REPLACE INTO latest VALUES (1, new.state); END";
    queue.execute(&format!(
        "CREATE TABLE latest (id PRIMARY KEY, state);
         CREATE TRIGGER added AFTER INSERT {body}; CREATE TRIGGER changed AFTER UPDATE {body}"
    ))?;
    let store = open(&queue).await?;
    store.enqueue([job(|_| {}), job(|_| {})].into()).await?;
    let worker = join(&store).await?;
    let held = claims(worker.exchange(claim(1)).await?);
    worker.exchange(complete(2, &held)).await?;
    assert_eq!(queue.read::<String>("SELECT state FROM latest")?, "completed");
    Ok(())
}

async fn prune_all(worker: &dyn WorkerStore) -> Result<()> {
    for _ in 0..100 {
        if worker.prune(20).await? < 20 {
            return Ok(());
        }
    }
    anyhow::bail!("the pruning does not end")
}

#[tokio::test]
async fn jobs_whose_pruning_is_rejected_stay_and_are_not_tried_at_each_call() -> Result<()> {
    // More than one call takes, and two among the others.
    const KEPT: &str = "seq <= 45 OR seq IN (60, 100)";
    let fill = format!("INSERT INTO mine SELECT seq FROM winddown_jobs WHERE {KEPT}");
    let trigger = |raise| {
        format!(
            "CREATE TABLE mine (job); CREATE TRIGGER guard BEFORE DELETE ON winddown_jobs
             WHEN old.seq IN (SELECT job FROM mine) BEGIN SELECT RAISE({raise}); END"
        )
    };
    for guard in [
        format!("{REFERENCE})"),
        format!("{REFERENCE} DEFERRABLE INITIALLY DEFERRED)"),
        trigger("ABORT, 'keep'"),
        trigger("FAIL, 'keep'"),
        trigger("ROLLBACK, 'keep'"),
        trigger("IGNORE"),
    ] {
        let queue = Queue::new().await?;
        queue.execute(&format!(
            "WITH RECURSIVE jobs (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM jobs LIMIT 150)
             INSERT INTO winddown_jobs (kind, args, state, expires_at)
             SELECT 'pay', '1', 'completed', n / 7 FROM jobs;
             {guard}; {fill}"
        ))?;
        let store = open(&queue).await?;
        let worker = join(&store).await?;
        prune_all(&*worker).await?;
        assert_eq!(queue.read::<u32>("SELECT count(*) FROM winddown_jobs")?, 47, "{guard}");

        // Another try would need the write lock.
        let blocker = queue.connection()?;
        blocker.execute_batch("BEGIN IMMEDIATE; DELETE FROM mine")?;
        assert_eq!(worker.prune(20).await?, 0);
        blocker.execute_batch("COMMIT")?;
        prune_all(&*join(&store).await?).await?;
        assert_eq!(queue.read::<u32>("SELECT count(*) FROM winddown_jobs")?, 0);
    }
    Ok(())
}
