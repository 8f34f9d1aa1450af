use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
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
    soon("a new hint", worker.wait()).await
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
