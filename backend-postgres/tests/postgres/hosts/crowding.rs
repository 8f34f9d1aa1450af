//! A server that has few connections to spare.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::{join_all, try_join_all};
use sqlx::{Connection, Executor, PgConnection};
use tokio::sync::Semaphore;
use tracing::Dispatch;
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use winddown_core::store::JobStore;
use winddown_core::{Client, Handle, JobState, Worker};
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::{Folder, Postgres};

use crate::support::*;

/// A server, and a role that may not use the connections that are kept for superusers.
struct Small {
    url: String,
    /// A superuser's, which counts as one of the server's connections.
    watcher: PgConnection,
    server: Postgres,
}

impl Small {
    async fn start(max_connections: usize, role: &str) -> Result<Self> {
        let limit = format!("max_connections={max_connections}");
        let server = Postgres::start_in(Folder::new()?, &[&limit])?;
        let create = format!(
            "SET password_encryption = 'md5'; CREATE ROLE app LOGIN PASSWORD 'app' {role}; \
             GRANT CREATE ON DATABASE postgres TO app"
        );
        execute(&server.url(), &create).await?;
        let url = with_login(&server.url(), "app", "app");
        PostgresStore::connect(&url).await?;
        Ok(Self { url, watcher: PgConnection::connect(&server.url()).await?, server })
    }

    async fn until(&mut self, what: &str, from: &str, expected: i64) -> Result<()> {
        let sql = format!("SELECT count(*) FROM {from}");
        let mut count = async || {
            let query = sqlx::query_scalar::<_, i64>(sqlx::AssertSqlSafe(&*sql));
            query.fetch_one(&mut self.watcher).await
        };
        until(what, async || Ok(count().await? == expected)).await
    }

    async fn until_ours(&mut self, expected: i64) -> Result<()> {
        let ours = "pg_stat_activity WHERE application_name = 'winddown'";
        self.until(&format!("{expected} connections"), ours, expected).await
    }

    /// Takes all the connections that the role can still get, as another application would.
    async fn fill(&self) -> Vec<PgConnection> {
        let mut taken = Vec::new();
        while let Ok(connection) = PgConnection::connect(&self.url).await {
            taken.push(connection);
        }
        taken
    }

    /// Leaves the role its worker's connection for heartbeats, and no way to get another.
    async fn leave_only_heartbeats(&mut self) -> Result<()> {
        let beating = "pg_stat_activity WHERE usename = 'app' AND query LIKE '%.heartbeat(%'";
        self.until("a heartbeat", beating, 1).await?;
        self.watcher.execute("ALTER ROLE app CONNECTION LIMIT 0").await?;
        let end = "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity \
                   WHERE usename = 'app' AND query NOT LIKE '%.heartbeat(%'";
        self.watcher.execute(end).await?;
        Ok(())
    }
}

/// What this thread logs, and the workers that it starts.
struct Log {
    file: PathBuf,
    _kept: (Folder, DefaultGuard, Dispatch),
}

impl Log {
    fn capture() -> Result<Self> {
        let folder = Folder::new()?;
        let file = folder.path().join("log");
        let subscriber = tracing_subscriber::fmt().with_writer(Arc::new(File::create(&file)?));
        // With only one subscriber, an event that another test meets first would be off for good.
        let second = Dispatch::new(NoSubscriber::new());
        let guard = tracing::subscriber::set_default(subscriber.finish());
        Ok(Self { file, _kept: (folder, guard, second) })
    }

    async fn until(&self, words: &str) -> Result<()> {
        until(words, async || Ok(fs::read_to_string(&self.file)?.contains(words))).await
    }
}

/// A worker that runs one job at a time, each until `gate` is closed.
async fn start(client: Client, gate: &Arc<Semaphore>) -> Result<Handle> {
    let handler = |_: Work, _, gate: Arc<Semaphore>| async move {
        gate.acquire().await.unwrap_err();
        anyhow::Ok(())
    };
    let worker = Worker::builder(client).handle_with(gate, handler).concurrency(1);
    Ok(worker.stop_policy(patient()).build()?.start().await?)
}

async fn connect(url: &str) -> Result<Client> {
    Ok(Client::new(PostgresStore::connect(url).await?))
}

/// As with 50 workers on the default of 100, there are fewer than two connections for each.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn workers_and_a_client_share_fewer_than_two_connections_each() -> Result<()> {
    const WORKERS: u32 = 10;
    let (mut server, gate) = (Small::start(23, "").await?, Arc::new(Semaphore::new(0)));
    connect(&server.url).await?.enqueue_many((0..WORKERS).map(Work)).await?;
    // Each has a store of its own, as in a process of its own.
    let workers = (0..WORKERS).map(|_| async { start(connect(&server.url).await?, &gate).await });
    let workers = soon("the workers", try_join_all(workers)).await??;
    let running = "winddown.jobs WHERE state = 'running'";
    server.until("a job on each worker", running, WORKERS.into()).await?;
    let counts = connect(&server.url).await?.counts().await?;
    assert_eq!(counts.total(JobState::Running), u64::from(WORKERS));

    gate.close();
    let completed = "winddown.jobs WHERE state = 'completed' AND crashes + interruptions = 0";
    server.until("the jobs to complete", completed, WORKERS.into()).await?;
    let stops = join_all(workers.iter().map(|worker| async { worker.stopper().stop().await }));
    assert!(stops.await.iter().all(|report| report.is_clean()));
    Ok(())
}

#[tokio::test]
async fn an_idle_worker_holds_three_connections_and_one_while_its_role_has_few_left() -> Result<()>
{
    let (mut server, log) = (Small::start(100, "CONNECTION LIMIT 12").await?, Log::capture()?);
    let worker = start(connect(&server.url).await?, &Arc::new(Semaphore::new(0))).await?;
    server.until_ours(3).await?;

    let mut taken = server.fill().await;
    let mut ours = async || {
        taken.extend(PgConnection::connect(&server.url).await);
        Ok(taken.len() == 11)
    };
    until("the worker to keep one connection", &mut ours).await?;
    log.until("has few connections left").await?;
    drop(taken);
    let listening = "pg_stat_activity WHERE query LIKE 'LISTEN%' OR query = 'SELECT'";
    server.until("the worker to listen again", listening, 1).await?;
    log.until("has enough connections again").await?;
    assert!(worker.stopper().stop().await.is_clean());
    Ok(())
}

#[tokio::test]
async fn a_small_limit_that_has_room_for_a_worker_and_a_client_is_not_crowded() -> Result<()> {
    let mut server = Small::start(100, "CONNECTION LIMIT 5").await?;
    let store = PostgresStore::connect(&server.url).await?;
    let worker = join(&store).await?;
    store.counts(&[]).await?;
    let counted =
        "pg_stat_activity WHERE usename = 'app' AND backend_start < now() - interval '2s'";
    server.until("four connections that count", counted, 4).await?;
    // The first of these calls looks at the server's room.
    worker.rescue(None, 1).await?;
    enqueue(&store).await?;
    soon("a hint", worker.wait()).await.map(drop)
}

#[tokio::test]
async fn a_worker_on_a_server_that_stays_full_works_and_stops_cleanly() -> Result<()> {
    let (mut server, gate) = (Small::start(100, "").await?, Arc::new(Semaphore::new(0)));
    let client = connect(&server.url).await?;
    client.enqueue_many((0..3).map(Work)).await?;
    let worker = start(client, &gate).await?;
    server.until("a job to run", "winddown.jobs WHERE state = 'running'", 1).await?;
    server.leave_only_heartbeats().await?;

    gate.close();
    let completed = "winddown.jobs WHERE state = 'completed' AND crashes + interruptions = 0";
    server.until("the jobs to complete", completed, 3).await?;
    let report = worker.stopper().stop().await;
    assert!(report.is_clean(), "{report:?}");
    assert_eq!(count(&server.server.url(), "winddown.workers").await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_call_that_is_stuck_and_dropped_on_a_full_server_costs_no_heartbeat() -> Result<()> {
    const LEASE: Duration = Duration::from_secs(18);
    let mut server = Small::start(100, "").await?;
    let store = PostgresStore::builder().poll_only(true).connect(&server.url).await?;
    let worker = store.join(worker_info(LEASE)).await?;
    worker.heartbeat(0).await?;
    server.leave_only_heartbeats().await?;
    assert!(worker.describe("{}").await.is_err(), "its connection was ended");

    let mut lock = PgConnection::connect(&server.server.url()).await?;
    lock.execute("BEGIN; LOCK winddown.descriptions").await?;
    let waiting = "pg_stat_activity WHERE wait_event_type = 'Lock'";
    tokio::select! {
        result = worker.describe("{}") => bail!("did not wait for the lock: {result:?}"),
        seen = server.until("the call to wait", waiting, 1) => seen?,
    }
    // No other connection can be had, so this is still the first.
    assert!(soon("a heartbeat", worker.heartbeat(0)).await??.live);
    let error = soon("the error", worker.describe("{}")).await?.unwrap_err().to_string();
    assert!(error.contains("raise the server's limit"), "{error}");
    lock.close().await?;
    assert!(worker.leave(1).await?.is_empty());
    Ok(())
}

/// A stop drops the heartbeat that is under way, and then leaves.
#[tokio::test]
async fn a_heartbeat_that_is_dropped_on_a_full_server_leaves_its_connection_open() -> Result<()> {
    let mut server = Small::start(100, "").await?;
    let store = PostgresStore::builder().poll_only(true).connect(&server.url).await?;
    let worker = join(&store).await?;
    worker.heartbeat(0).await?;
    server.leave_only_heartbeats().await?;
    assert!(worker.describe("{}").await.is_err(), "its connection was ended");
    worker.describe("{}").await?;

    let mut lock = PgConnection::connect(&server.server.url()).await?;
    lock.execute("BEGIN; LOCK winddown.workers").await?;
    let waiting = "pg_stat_activity WHERE wait_event_type = 'Lock'";
    tokio::select! {
        result = worker.heartbeat(1) => bail!("did not wait for the lock: {result:?}"),
        seen = server.until("the heartbeat to wait", waiting, 1) => seen?,
    }
    lock.close().await?;
    assert!(soon("the leaving", worker.leave(1)).await??.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_worker_that_finds_no_connection_waits() -> Result<()> {
    let (mut server, log) = (Small::start(100, "").await?, Log::capture()?);
    let (client, url) = (connect(&server.url).await?, server.url.clone());
    server.watcher.execute("ALTER ROLE app CONNECTION LIMIT 0").await?;
    let gate = Arc::new(Semaphore::new(0));
    let make_room = async {
        log.until("retrying a store call").await?;
        log.until("waiting for PostgreSQL to take a connection").await?;
        Ok(server.watcher.execute("ALTER ROLE app CONNECTION LIMIT -1").await?)
    };
    let all = async { tokio::try_join!(start(client, &gate), connect(&url), make_room) };
    let (worker, ..) = soon("the worker", all).await??;
    server.until("its record", "winddown.workers", 1).await?;
    assert!(worker.stopper().stop().await.is_clean());
    Ok(())
}

#[tokio::test]
async fn a_worker_that_waits_for_a_connection_fails_once_its_login_is_refused() -> Result<()> {
    let (mut server, log) = (Small::start(100, "").await?, Log::capture()?);
    let (client, gate) = (connect(&server.url).await?, Arc::new(Semaphore::new(0)));
    server.watcher.execute("ALTER ROLE app CONNECTION LIMIT 0").await?;
    let refuse = async {
        log.until("too many connections").await?;
        anyhow::Ok(server.watcher.execute("ALTER ROLE app PASSWORD 'other'").await?)
    };
    let (started, refused) = tokio::join!(soon("the error", start(client, &gate)), refuse);
    refused?;
    let Err(error) = started? else { bail!("it started") };
    assert!(error.to_string().contains("password authentication"), "{error}");
    Ok(())
}
