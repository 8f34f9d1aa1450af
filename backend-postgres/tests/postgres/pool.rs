//! A store on the application's own pool.

use std::time::Duration;

use anyhow::Result;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, Executor};
use winddown_core::store::JobStore;
use winddown_core::{Client, Error};
use winddown_postgres::PostgresStore;
use winddown_testkit::Proxy;
use winddown_testkit::servers::Postgres;

use crate::support::*;

#[tokio::test]
async fn the_pool_is_left_open_and_as_it_was() -> Result<()> {
    let database = Database::new().await?;
    let pool = PgPoolOptions::new().max_connections(1).connect(&database.url).await?;
    let session = || {
        let sql = "SELECT pg_backend_pid() || string_agg(setting, ',') FROM pg_settings";
        sqlx::query_scalar::<_, String>(sql).fetch_one(&pool)
    };
    pool.execute("DO 'BEGIN END'").await?;
    let before = session().await?;

    let store = PostgresStore::builder().connect_pool(pool.clone()).await?;
    exercise(&store).await?;
    let password = url::Url::parse(&database.url)?.password().map(str::to_owned);
    assert!(password.is_none_or(|password| !format!("{store:?}").contains(&password)));
    drop(store);
    assert_eq!(session().await?, before);
    Ok(())
}

#[tokio::test]
async fn a_closed_pool_is_an_error_that_says_so() -> Result<()> {
    let database = Database::new().await?;
    let pool = PgPoolOptions::new().connect(&database.url).await?;
    let store = PostgresStore::builder().connect_pool(pool.clone()).await?;
    pool.close().await;
    let error = store.enqueue([job()].into()).await.unwrap_err();
    assert!(matches!(error, Error::Store { .. }) && error.to_string().contains("closed pool"));
    Ok(())
}

#[tokio::test]
async fn a_dropped_call_does_not_keep_the_pools_connection() -> Result<()> {
    let database = Database::new().await?;
    let pool = PgPoolOptions::new().max_connections(1).connect(&database.url).await?;
    let store = PostgresStore::builder().connect_pool(pool.clone()).await?;
    let mut connection = database.connection().await?;
    let mut obstacle = connection.begin().await?;
    obstacle.execute("LOCK winddown.jobs").await?;

    let waiting = async || Ok(database.sessions("wait_event_type = 'Lock'").await? == 1);
    tokio::select! {
        result = enqueue(&store) => panic!("got past the lock: {result:?}"),
        result = until("the enqueue to wait", waiting) => result?,
    }
    soon("the application's query", pool.execute("SELECT")).await??;
    Ok(())
}

#[tokio::test]
async fn a_client_gets_a_new_connection_even_if_that_takes_longer_than_its_tries() -> Result<()> {
    let database = Database::new().await?;
    let proxy = Proxy::in_front_of(&database.url)?;
    let pool = PgPoolOptions::new().connect(&proxy.url(&database.url)?).await?;
    let client = Client::new(PostgresStore::builder().connect_pool(pool).await?);
    proxy.cut();
    proxy.heal();
    proxy.delay(Duration::from_millis(200));
    let client = client.with_timeout(Duration::from_secs(2));
    until("an answer", async || Ok(client.now().await.is_ok())).await
}

#[tokio::test]
async fn a_silent_connection_does_not_keep_the_pools_last_place_from_the_next_try() -> Result<()> {
    let database = Database::new().await?;
    let proxy = Proxy::in_front_of(&database.url)?;
    let pool = PgPoolOptions::new().max_connections(2).connect(&proxy.url(&database.url)?).await?;
    let client = Client::new(PostgresStore::builder().connect_pool(pool.clone()).await?);
    let _applications = pool.acquire().await?;
    client.now().await?;
    until("an idle connection", async || Ok(pool.num_idle() == 1)).await?;
    proxy.silence_existing();
    client.now().await?;
    Ok(())
}

#[tokio::test]
async fn calls_ask_for_their_session_only_for_a_while_after_one_is_dropped() -> Result<()> {
    let database = Database::new().await?;
    let pool = PgPoolOptions::new().max_connections(1).connect(&database.url).await?;
    let store = PostgresStore::builder().connect_pool(pool.clone()).await?;
    let mut lock = database.begin().await?;
    lock.execute("LOCK winddown.jobs").await?;
    let waiting = async || Ok(database.sessions("wait_event_type = 'Lock'").await? == 1);
    tokio::select! {
        result = store.counts(&[]) => panic!("got past the lock: {result:?}"),
        result = until("the count to wait", waiting) => result?,
    }
    lock.close().await?;

    let asked = "SELECT generic_plans + custom_plans FROM pg_prepared_statements \
                 WHERE statement LIKE '%postmaster' || '_start%' AND parameter_types = '{}'";
    // The first call after the minute still asks, since nothing has been answered in the meantime.
    for (seconds, expected) in [(0, 1), (0, 2), (60, 3), (0, 3)] {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(seconds)).await;
        tokio::time::resume();
        store.counts(&[]).await?;
        assert_eq!(sqlx::query_scalar::<_, i64>(asked).fetch_one(&pool).await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_worker_reconnects_with_the_pools_new_password() -> Result<()> {
    let server = Postgres::start()?;
    execute(&server.url(), "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'old'").await?;
    let options: PgConnectOptions = with_login(&server.url(), "app", "old").parse()?;
    let pool = PgPoolOptions::new().connect_with(options.clone()).await?;
    let store = PostgresStore::builder().connect_pool(pool.clone()).await?;
    let worker = join(&store).await?;

    execute(&server.url(), "ALTER ROLE app PASSWORD 'new'").await?;
    let end = "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE usename = 'app'";
    execute(&server.url(), end).await?;
    assert!(matches!(worker.heartbeat(0).await, Err(Error::Unavailable { .. })));
    assert!(matches!(worker.heartbeat(0).await, Err(Error::Store { .. })));

    pool.set_connect_options(options.password("new"));
    assert!(worker.heartbeat(0).await?.live);
    soon("the listener to return", worker.wait()).await?;
    let id = enqueue(&store).await?;
    soon("a hint", worker.wait()).await?;
    assert_eq!(claim(&*worker, 1, 1).await?[0].job, id);
    Ok(())
}
