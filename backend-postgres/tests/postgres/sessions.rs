//! What becomes of the server's sessions when calls fail or are dropped.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, Executor, PgConnection};
use tokio::sync::watch;
use tokio::time::timeout;
use winddown_core::store::{JobStore, NewJob, Pace};
use winddown_core::{Client, Error, JobId};
use winddown_postgres::PostgresStore;
use winddown_testkit::Proxy;
use winddown_testkit::servers::Postgres;

use crate::pooler::Pooler;
use crate::support::*;

/// Makes a store open this many connections.
async fn warm(database: &Database, store: &PostgresStore, connections: i64) -> Result<()> {
    let mut lock = database.begin().await?;
    lock.execute("LOCK winddown.jobs").await?;
    let calls = async { Ok(try_join_all((0..connections).map(|_| store.counts(&[]))).await?) };
    let unlock = async {
        let all = async || Ok(database.sessions("wait_event_type = 'Lock'").await? == connections);
        until("the calls to wait", all).await?;
        anyhow::Ok(lock.close().await?)
    };
    tokio::try_join!(calls, unlock).map(drop)
}

async fn pids(connection: &mut PgConnection, condition: &str) -> Result<Vec<i32>> {
    let sql = format!(
        "SELECT pid FROM pg_stat_activity \
         WHERE datname = current_database() AND pid <> pg_backend_pid() AND {condition} ORDER BY 1"
    );
    Ok(sqlx::query_scalar(sqlx::AssertSqlSafe(sql)).fetch_all(connection).await?)
}

#[tokio::test]
async fn a_refusal_closes_no_connection_and_a_dropped_call_only_its_own() -> Result<()> {
    const OURS: &str = "application_name = 'winddown'";
    let database = Database::new().await?;
    let store = PostgresStore::builder().poll_only(true).connect(&database.url).await?;
    let mut watcher = database.connection().await?;
    warm(&database, &store, 5).await?;
    let mut expected = pids(&mut watcher, OURS).await?;

    let refused = store.enqueue([dependant(&[JobId::generate()])].into()).await;
    assert!(matches!(refused, Err(Error::UnknownParent { .. })));
    let mut lock = database.begin().await?;
    lock.execute("LOCK winddown.jobs").await?;
    let waiting = async || Ok(database.sessions("wait_event_type = 'Lock'").await? == 1);
    let mut call = Box::pin(enqueue(&store));
    tokio::select! {
        result = &mut call => bail!("got past the lock: {result:?}"),
        seen = until("the enqueue to wait", waiting) => seen?,
    }
    let dropped = pids(&mut watcher, "wait_event_type = 'Lock'").await?;
    drop(call);
    lock.close().await?;

    warm(&database, &store, 4).await?;
    until("its session to end", async || Ok(database.sessions(OURS).await? == 4)).await?;
    expected.retain(|pid| !dropped.contains(pid));
    assert_eq!(pids(&mut watcher, OURS).await?, expected);
    Ok(())
}

#[tokio::test]
async fn after_a_silence_one_timeout_is_enough_for_every_connection() -> Result<()> {
    let database = Database::new().await?;
    let proxy = Proxy::in_front_of(&database.url)?;
    let store =
        PostgresStore::builder().poll_only(true).connect(&proxy.url(&database.url)?).await?;
    let worker = join(&store).await?;
    // More often than there are permits, which must all come back.
    for round in 1..=10 {
        warm(&database, &store, 8).await?;
        proxy.silence_existing();
        assert!(timeout(Duration::from_millis(50), worker.heartbeat(0)).await.is_err());
        assert!(soon("a heartbeat", worker.heartbeat(0)).await??.live);
        soon("an exchange", claim(&*worker, round, 1)).await??;
        soon("an enqueue", enqueue(&store)).await??;
    }
    Ok(())
}

/// The server never hears that these were closed. A few silences would use up its connections.
#[tokio::test]
async fn no_session_that_a_silence_has_hit_is_left_on_the_server() -> Result<()> {
    const OURS: &str = "application_name = 'winddown'";
    let database = Database::new().await?;
    let proxy = Proxy::in_front_of(&database.url)?;
    let store = PostgresStore::connect(&proxy.url(&database.url)?).await?;
    let (worker, mut watcher) = (join(&store).await?, database.connection().await?);
    claim(&*worker, 1, 1).await?;
    warm(&database, &store, 8).await?;
    let hit = pids(&mut watcher, OURS).await?;
    // The client's, the worker's two, and its listener.
    assert!(hit.len() >= 11, "{hit:?}");

    proxy.silence_existing();
    assert!(timeout(Duration::from_millis(50), worker.heartbeat(0)).await.is_err());
    drop(worker);
    let are_gone = async || {
        enqueue(&store).await?;
        // A worker that has lost its lease joins again.
        join(&store).await?;
        Ok(database.sessions(&format!("pid = ANY (ARRAY{hit:?})")).await? == 0)
    };
    until("their sessions to end", are_gone).await
}

const BEATING: &str = "query LIKE '%.heartbeat(%'";

async fn polling_through_proxy(database: &Database) -> Result<(Proxy, PostgresStore)> {
    let proxy = Proxy::in_front_of(&database.url)?;
    let url = proxy.url(&database.url)?;
    Ok((proxy, PostgresStore::builder().poll_only(true).connect(&url).await?))
}

#[tokio::test]
async fn another_calls_drop_does_not_cost_a_slow_heartbeat_its_connection() -> Result<()> {
    let database = Database::new().await?;
    let (proxy, store) = polling_through_proxy(&database).await?;
    let (worker, mut watcher) = (join(&store).await?, database.connection().await?);
    worker.heartbeat(0).await?;
    let before = pids(&mut watcher, BEATING).await?;
    assert_eq!(before.len(), 1);

    store.counts(&[]).await?;
    proxy.delay(Duration::from_millis(400));
    assert!(store.counts(&[]).now_or_never().is_none());
    assert!(soon("a heartbeat", worker.heartbeat(0)).await??.live);
    assert_eq!(pids(&mut watcher, BEATING).await?, before);
    Ok(())
}

#[tokio::test]
async fn a_silent_connection_does_not_cost_a_heartbeat_the_one_that_replaces_it() -> Result<()> {
    let database = Database::new().await?;
    let (proxy, store) = polling_through_proxy(&database).await?;
    let (worker, mut watcher) = (join(&store).await?, database.connection().await?);
    store.counts(&[]).await?;
    proxy.silence_existing();
    assert!(store.counts(&[]).now_or_never().is_none());
    assert!(worker.heartbeat(0).now_or_never().is_none());

    soon("a heartbeat", worker.heartbeat(0)).await??;
    let before = pids(&mut watcher, BEATING).await?;
    soon("a heartbeat", worker.heartbeat(0)).await??;
    assert_eq!((before.len(), pids(&mut watcher, BEATING).await?), (1, before));
    Ok(())
}

/// Behind a pooler, a call can stall between its statement and its commit.
#[tokio::test]
async fn a_heartbeat_does_not_wait_for_a_description_to_commit() -> Result<()> {
    let database = Database::new().await?;
    let info = worker_info(HOUR);
    let worker = database.store().await?.join(info.clone()).await?;
    let describe = include_str!("../../src/sql/calls/describe.sql")
        .replace("{schema}", "winddown")
        .replace("$1", &format!("'{}'", info.id))
        .replace("$2", "'{}'");
    // A worker's first description and its later ones take different locks.
    for _ in 0..2 {
        let mut open = database.begin().await?;
        assert_eq!(open.execute(sqlx::AssertSqlSafe(&*describe)).await?.rows_affected(), 1);
        let waiting = async || Ok(database.sessions("wait_event_type = 'Lock'").await? > 0);
        tokio::select! {
            beat = worker.heartbeat(0) => assert!(beat?.live),
            seen = until("an answer", waiting) => bail!("the heartbeat waits: {seen:?}"),
        }
        open.execute("COMMIT").await?;
    }
    Ok(())
}

/// Watches the sessions that wait for a lock or a standby.
struct Stalled(PgConnection);

impl Stalled {
    /// Makes the server's commits wait for a standby that is not there.
    async fn new(url: &str) -> Result<Self> {
        let mut stalled = Self(PgConnection::connect(url).await?);
        stalled.0.execute("CREATE TABLE probes ()").await?;
        stalled.0.execute("ALTER SYSTEM SET synchronous_standby_names = 'absent'").await?;
        stalled.0.execute("SELECT pg_reload_conf()").await?;
        // The setting takes a moment to reach every process.
        let mut probe = PgConnection::connect(url).await?;
        let write = async {
            loop {
                probe.execute("INSERT INTO probes DEFAULT VALUES").await?;
            }
        };
        stalled.drop_once_waiting::<(), sqlx::Error>(write).await?;
        let end = "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity \
                   WHERE wait_event = 'SyncRep'";
        stalled.0.execute(end).await?;
        Ok(stalled)
    }

    async fn waiting(&mut self) -> Result<Vec<i32>> {
        pids(&mut self.0, "wait_event IN ('SyncRep', 'relation')").await
    }

    /// Fails if the call is answered instead.
    async fn drop_once_waiting<T, E: Into<anyhow::Error>>(
        &mut self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<()> {
        let before = self.waiting().await?;
        let another = async || Ok(self.waiting().await?.iter().any(|pid| !before.contains(pid)));
        tokio::select! {
            result = call => bail!("it was answered: {:?}", result.err().map(Into::into)),
            seen = until("a commit to wait", another) => seen,
        }
    }

    async fn check_at_most(&mut self, most: usize) -> Result<()> {
        until("sessions to end", async || Ok(self.waiting().await?.len() <= most)).await
    }
}

/// Repeats enqueues as a client would. A repeat finds its job stored, and must still wait.
async fn keep_writing(direct: &str, store: &PostgresStore, most: usize) -> Result<()> {
    let mut server = Stalled::new(direct).await?;
    server.drop_once_waiting(enqueue(store)).await?;
    let jobs: Vec<NewJob> = (0..3).flat_map(|_| [job(), keyed("line")]).collect();
    for job in jobs.iter().flat_map(|job| [job, job, job]) {
        server.drop_once_waiting(add(store, job.clone())).await?;
    }
    server.check_at_most(most).await
}

#[tokio::test]
async fn commits_that_wait_for_a_standby_neither_pile_up_nor_succeed() -> Result<()> {
    let server = Postgres::start()?;
    keep_writing(&server.url(), &PostgresStore::connect(&server.url()).await?, 1).await
}

#[tokio::test]
async fn nor_do_they_on_the_applications_pool() -> Result<()> {
    let server = Postgres::start()?;
    let pool = PgPoolOptions::new().max_connections(2).connect(&server.url()).await?;
    let store = PostgresStore::builder().connect_pool(pool).await?;
    // The first call to be dropped had not asked which session it was on.
    keep_writing(&server.url(), &store, 2).await
}

#[tokio::test]
async fn nor_behind_a_pooler() -> Result<()> {
    let pooler = Pooler::start()?;
    keep_writing(&pooler.postgres.url(), &PostgresStore::connect(&pooler.url).await?, 1).await
}

#[tokio::test]
async fn nor_do_a_workers() -> Result<()> {
    let server = Postgres::start()?;
    let store = PostgresStore::connect(&server.url()).await?;
    let worker = join(&store).await?;
    let mut stalled = Stalled::new(&server.url()).await?;
    for _ in 0..4 {
        stalled.drop_once_waiting(worker.heartbeat(0)).await?;
        stalled.drop_once_waiting(claim(&*worker, 1, 1)).await?;
        stalled.drop_once_waiting(join(&store)).await?;
    }
    stalled.check_at_most(1).await
}

#[tokio::test]
async fn calls_that_are_dropped_behind_a_table_lock_do_not_pile_up_on_a_pool() -> Result<()> {
    let database = Database::new().await?;
    let pool = PgPoolOptions::new().max_connections(2).connect(&database.url).await?;
    let store = PostgresStore::builder().connect_pool(pool).await?;
    let (mut lock, mut watcher) = (database.begin().await?, Stalled(database.connection().await?));
    lock.execute("LOCK winddown.jobs").await?;
    for _ in 0..6 {
        watcher.drop_once_waiting(enqueue(&store)).await?;
    }
    watcher.check_at_most(2).await
}

#[tokio::test]
async fn calls_that_each_cost_a_connection_do_not_flood_the_server() -> Result<()> {
    const CALLS: u32 = Pace::BURST + 20;
    let database = Database::new().await?;
    database.store().await?;
    database.set("default_transaction_read_only = on").await?;
    let pool = PgPoolOptions::new().max_connections(1).connect(&database.url).await?;
    for store in [database.store().await?, PostgresStore::builder().connect_pool(pool).await?] {
        let began = Instant::now();
        for _ in 0..CALLS {
            let refused = store.enqueue([job()].into()).await;
            assert!(matches!(refused, Err(Error::Unavailable { .. })), "{refused:?}");
        }
        // The first call has a connection already.
        assert!(began.elapsed() >= Duration::from_millis(1900), "{:?}", began.elapsed());
    }
    Ok(())
}

/// A call that got a connection at the end of its time would be dropped on it, and close it. With a long
/// queue, every call would.
#[tokio::test]
async fn more_callers_than_the_connections_can_serve_still_get_answers() -> Result<()> {
    const CALLERS: usize = 1200;
    let database = Database::new().await?;
    let proxy = Proxy::in_front_of(&database.url)?;
    let store = PostgresStore::builder().connect(&proxy.url(&database.url)?).await?;
    let client = Client::new(store).with_timeout(Duration::from_secs(6));
    // Eight connections then answer 480 calls in the three seconds of one try.
    proxy.delay(Duration::from_millis(50));
    let answers = watch::Sender::new(0);
    let keep_calling = async || {
        loop {
            match client.now().await {
                Ok(_) => answers.send_modify(|answers| *answers += 1),
                Err(Error::Unavailable { .. }) => {}
                Err(error) => return Err::<(), _>(error),
            }
        }
    };
    let mut seen = answers.subscribe();
    tokio::select! {
        failed = try_join_all((0..CALLERS).map(|_| keep_calling())) => failed.map(drop)?,
        enough = soon("the answers", seen.wait_for(|answers| *answers >= CALLERS)) => drop(enough??),
    }
    Ok(())
}
