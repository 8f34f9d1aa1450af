use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use sqlx::Executor;
use sqlx::postgres::PgListener;
use tokio::time::Instant;
use winddown_core::store::WorkerStore;
use winddown_postgres::PostgresStore;
use winddown_testkit::Proxy;

use crate::support::*;

const LISTENER: &str = "(query LIKE 'LISTEN%' OR query = 'SELECT')";

/// How many hints have been sent, found by sending a last one.
async fn hints_sent(database: &Database, listener: &mut PgListener) -> Result<u128> {
    database.execute(&format!("NOTIFY \"{CHANNEL}\", 'end'")).await?;
    let mut hints = 0;
    while soon("a notification", listener.recv()).await??.payload() != "end" {
        hints += 1;
    }
    Ok(hints)
}

/// Checks that the worker is told to look, in case it missed a hint, and then hears the next.
async fn recovers(database: &Database, worker: &Arc<dyn WorkerStore>) -> Result<()> {
    soon("the hint after the gap", worker.wait()).await?;
    assert!(worker.wait().now_or_never().is_none());
    enqueue(&database.store().await?).await?;
    soon("a new hint", worker.wait()).await.map(drop)
}

#[tokio::test]
async fn hints_return_after_the_listeners_session_is_ended() -> Result<()> {
    let database = Database::new().await?;
    let worker = join(&database.store().await?).await?;
    let end = format!(
        "CASE WHEN datname = current_database() AND pid <> pg_backend_pid() AND {LISTENER} \
         THEN pg_terminate_backend(pid) END"
    );
    // A join does not wait long for its listener.
    until("a listener to end", async || Ok(database.sessions(&end).await? == 1)).await?;
    recovers(&database, &worker).await
}

#[tokio::test]
async fn hints_return_after_the_listeners_traffic_is_swallowed() -> Result<()> {
    let database = Database::new().await?;
    let proxy = Proxy::in_front_of(&database.url)?;
    let worker = join(&PostgresStore::connect(&proxy.url(&database.url)?).await?).await?;
    proxy.silence_existing();
    recovers(&database, &worker).await
}

#[tokio::test]
async fn poll_only_neither_listens_nor_notifies() -> Result<()> {
    let database = Database::new().await?;
    let store = PostgresStore::connect(&with_parameter(&database.url, "poll_only", "true")).await?;
    let _worker = join(&store).await?;
    assert_eq!(database.sessions(LISTENER).await?, 0);

    let mut listener = database.listener().await?;
    exercise(&store).await?;
    run_statement(&store, &mut database.connection().await?, PLAIN_JSON).await?;
    assert_eq!(hints_sent(&database, &mut listener).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_burst_of_enqueues_shares_its_hints() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let mut listener = database.listener().await?;

    let start = Instant::now();
    futures_util::future::try_join_all((0..500).map(|_| enqueue(&store))).await?;
    soon("the first hint", listener.recv()).await??;
    let more = hints_sent(&database, &mut listener).await?;
    assert!(more <= start.elapsed().as_nanos() / Duration::from_millis(5).as_nanos(), "{more}");
    Ok(())
}

#[tokio::test]
async fn a_statement_sends_one_hint_for_each_queue_and_only_if_it_commits() -> Result<()> {
    let database = Database::new().await?;
    let (store, mut listener) = (database.store().await?, database.listener().await?);
    let two_queues = format!(r#"[{PLAIN_JSON}, {{"kind": "work", "args": 0, "queue": "mail"}}]"#);
    for (end, hints) in [("ROLLBACK", 0), ("COMMIT", 2)] {
        let mut tx = database.begin().await?;
        run_statement(&store, &mut tx, &two_queues).await?;
        run_statement(&store, &mut tx, PLAIN_JSON).await?;
        tx.execute(end).await?;
        assert_eq!(hints_sent(&database, &mut listener).await?, hints);
    }
    database.check_tidy().await
}

#[tokio::test]
async fn open_transactions_keep_no_statement_from_sending_its_hint() -> Result<()> {
    let database = Database::new().await?;
    let (store, mut listener) = (database.store().await?, database.listener().await?);
    let mut open = [database.begin().await?, database.begin().await?];
    for tx in &mut open {
        run_statement(&store, tx, PLAIN_JSON).await?;
    }
    run_statement(&store, &mut database.connection().await?, PLAIN_JSON).await?;
    assert_eq!(hints_sent(&database, &mut listener).await?, 1);
    Ok(())
}

#[tokio::test]
async fn of_many_commits_at_once_two_notify_and_every_worker_looks_afterwards() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let (worker, mut listener) = (join(&store).await?, database.listener().await?);
    let mut committing = Vec::new();
    for queue in ["first", "second", "default", "fourth"] {
        let mut tx = database.begin().await?;
        let job = format!(r#"{{"kind": "work", "args": 0, "queue": "{queue}"}}"#);
        run_statement(&store, &mut tx, &job).await?;
        // This takes it as far as the start of its commit.
        tx.execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
        committing.push(tx);
    }
    // A listener that began late tells its worker to look.
    until("the listener", async || Ok(database.sessions(LISTENER).await? == 2)).await?;
    worker.wait().now_or_never();
    for tx in &mut committing {
        tx.execute("COMMIT").await?;
    }

    for expected in ["first", "second", ""] {
        assert_eq!(soon("a hint", listener.recv()).await??.payload(), expected);
    }
    assert_eq!(hints_sent(&database, &mut listener).await?, 0);
    soon("the later look", worker.wait()).await.map(drop)
}
