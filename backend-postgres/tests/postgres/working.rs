//! Whole workers, in the conditions that are particular to PostgreSQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Executor, PgPool};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use winddown_core::store::Expired;
use winddown_core::{Client, Context, Handle, JobOptions, JobState, Timing, Unique, Worker};
use winddown_postgres::PostgresStore;
use winddown_testkit::Proxy;

use crate::pooler::Pooler;
use crate::support::*;

const POLL: Duration = Duration::from_millis(50);

async fn start_polling(client: &Client) -> Result<Handle> {
    let worker = Worker::builder(client.clone()).handle(|_: Work, _| async { anyhow::Ok(()) });
    Ok(worker.poll_interval(POLL).stop_policy(patient()).build()?.start().await?)
}

/// Enqueues jobs one by one, each when the worker has nothing left to do.
async fn feed(client: &Client) -> Result<()> {
    for number in 0..3 {
        client.enqueue(Work(number)).await?;
        until("the job", async || Ok(client.counts().await?.unfinished() == 0)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_worker_that_does_not_listen_finds_jobs_by_polling() -> Result<()> {
    let database = Database::new().await?;
    let store = PostgresStore::builder().poll_only(true).connect(&database.url).await?;
    let client = Client::new(store);
    let worker = start_polling(&client).await?;
    feed(&client).await?;
    worker.stopper().stop().await;
    Ok(())
}

#[tokio::test]
async fn a_worker_and_transactions_work_through_a_pooler() -> Result<()> {
    let pooler = Pooler::start()?;
    let client = Client::new(PostgresStore::connect(&pooler.url).await?);
    let worker = start_polling(&client).await?;
    feed(&client).await?;

    let pool = PgPool::connect(&pooler.url).await?;
    let enqueue = async |number| {
        let mut tx = pool.begin().await?;
        client.enqueue(Work(number)).tx(&mut tx).await?;
        anyhow::Ok(tx.commit().await?)
    };
    try_join_all((0..40).map(enqueue)).await?;
    let done = async || Ok(client.counts().await?.total(JobState::Completed) == 43);
    until("the jobs", done).await?;
    assert!(worker.stopper().stop().await.is_clean());
    Ok(())
}

#[tokio::test]
async fn handlers_that_exhaust_the_pool_cost_neither_the_lease_nor_the_stop() -> Result<()> {
    // Long enough that no stall of a loaded machine ends it.
    const LEASE: Duration = Duration::from_secs(8);
    let database = Database::new().await?;
    let pool = PgPoolOptions::new().max_connections(4).connect(&database.url).await?;
    let client = Client::new(PostgresStore::builder().connect_pool(pool.clone()).await?);
    let jobs = client.enqueue_many((0..4).map(Work)).await?;

    // The connections stay out of the pool through the stop as well.
    let (hold, held) = tokio::sync::mpsc::channel(8);
    let handler = move |_: Work, ctx: Context, pool: PgPool| {
        let hold = hold.clone();
        async move {
            assert!(hold.send(pool.acquire().await?).await.is_ok());
            Err::<(), _>(anyhow::Error::from(ctx.cancelled().await))
        }
    };
    let worker = Worker::builder(client).handle_with(&pool, handler).lease(LEASE);
    let worker = worker.stop_policy(patient()).build()?.start().await?;
    until("the pool to run out", async || Ok(held.len() == 4)).await?;

    let watcher = database.store().await?;
    let rescuer = join(&watcher).await?;
    let now = async || anyhow::Ok(rescuer.heartbeat(0).await?.now);
    let mut cutoff = now().await?;
    let end = cutoff + i64::try_from(LEASE.as_millis())? * 5 / 4;
    while cutoff < end {
        sleep(POLL).await;
        cutoff = now().await?;
        assert_eq!(rescuer.rescue(Some(Expired::before(cutoff)), 10).await?, []);
    }

    assert_eq!(worker.stopper().stop_and_cancel().await.unsaved(), []);
    let watcher = Client::new(watcher);
    for job in jobs {
        let job = watcher.job(job.id()).await?.unwrap();
        assert_eq!(job.state(), JobState::Ready);
        assert_eq!((job.attempts(), job.crashes(), job.interruptions()), (0, 0, 1));
    }
    Ok(())
}

/// A connection that went back to a pool inside a transaction would swallow later writes.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn dropped_calls_and_handlers_never_swallow_a_later_write() -> Result<()> {
    type State = (PgPool, Arc<AtomicUsize>);
    const TASKS: u64 = 4;
    const ROUNDS: u32 = 125;
    let database = Database::new().await?;
    let proxy = Proxy::in_front_of(&database.url)?;
    proxy.delay(Duration::from_millis(1));
    let url = proxy.url(&database.url)?;
    let pool = PgPoolOptions::new().max_connections(6).connect(&url).await?;
    let lent = Client::new(PostgresStore::builder().connect_pool(pool.clone()).await?);
    let own = Client::new(PostgresStore::connect(&url).await?);
    let observer = Client::new(database.store().await?);

    // Each of these is dropped at its timeout, somewhere in a transaction.
    let abandoned = Arc::new(AtomicUsize::new(0));
    let handler = |Work(abandon), ctx: Context, (pool, count): State| async move {
        count.fetch_add(abandon as usize, Ordering::Relaxed);
        loop {
            let mut tx = pool.begin().await?;
            tx.execute("SELECT").await?;
            if abandon == 0 {
                ctx.complete_in(&mut tx, &()).await?;
                return anyhow::Ok(tx.commit().await?);
            }
        }
    };
    let state = (pool.clone(), Arc::clone(&abandoned));
    let worker = Worker::builder(lent.clone()).handle_with(&state, handler).concurrency(4);
    let worker = worker.hard_stop_timeout(Duration::from_millis(1)).build()?.start().await?;

    let churn = async |seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut moment = || Duration::from_micros(random.u64(1..8000));
        let client = if seed == 0 { &own } else { &lent };
        for round in 0..ROUNDS {
            let dropped = async {
                let enqueue = client.enqueue(Work(0)).queue("unworked");
                if round % 2 == 0 {
                    enqueue.await?;
                    return anyhow::Ok(());
                }
                let mut tx = pool.begin().await?;
                enqueue.tx(&mut tx).await?;
                Ok(tx.commit().await?)
            };
            timeout(moment(), dropped).await.unwrap_or(Ok(()))?;
            let doomed = JobOptions::new().timeout(moment()).max_attempts(1);
            let first = client.enqueue(Work(1)).options(doomed).await?;
            let second = client.enqueue(Work(0)).await?;
            for job in [first, second] {
                assert!(observer.job(job.id()).await?.is_some(), "an enqueue was swallowed");
            }
        }
        anyhow::Ok(())
    };
    try_join_all((0..TASKS).map(churn)).await?;

    let each = TASKS * u64::from(ROUNDS);
    let all_seen = async || {
        let counts = observer.counts().await?;
        Ok([JobState::Completed, JobState::Failed].map(|s| counts.total(s)) == [each, each])
    };
    until("every result", all_seen).await?;
    worker.stopper().stop().await;
    assert!(abandoned.load(Ordering::Relaxed) as u64 > each / 2);
    let none_open = async || Ok(database.sessions("state LIKE 'idle in transaction%'").await? == 0);
    until("every transaction to end", none_open).await
}

#[tokio::test]
async fn enqueues_at_once_share_commits() -> Result<()> {
    let database = Database::new().await?;
    let client = Client::new(database.store().await?);
    // Callers go alone behind a call that is slow, which any one round's may be.
    let round = async |options: &JobOptions| {
        database.execute("DELETE FROM winddown.jobs").await?;
        let calls = (0..50).map(|n| client.enqueue(Work(n)).options(options.clone()).into_future());
        try_join_all(calls).await?;
        assert_eq!(database.count("winddown.jobs").await?, 50);
        Ok(database.count("(SELECT DISTINCT xmin::text FROM winddown.jobs) AS commits").await? == 2)
    };
    for options in [JobOptions::new(), JobOptions::new().unique(Unique::by_args())] {
        until("all but the first to share a commit", async || round(&options).await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn schedules_that_tick_together_share_a_commit() -> Result<()> {
    let database = Database::new().await?;
    let client = Client::new(database.store().await?);
    for n in 0..20 {
        client.schedule(&format!("s{n}"), Timing::every(24 * HOUR), Work(n)).await?;
    }
    // Each tick has a subtransaction, so `xmin` would not tell.
    let log = "CREATE TABLE commits (id xid8);
        CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO public.commits VALUES (pg_current_xact_id()); RETURN NULL; END';
        CREATE TRIGGER log AFTER INSERT ON winddown.jobs FOR EACH ROW EXECUTE FUNCTION log();
        UPDATE winddown.schedules SET next_at = next_at - 86400000";
    database.execute(log).await?;
    let worker = Worker::builder(client).handle(async |_: Work, _| anyhow::Ok(()));
    let _worker = worker.build()?.start().await?;
    until("the ticks", async || Ok(database.count("commits").await? >= 20)).await?;
    assert_eq!(database.count("(SELECT DISTINCT id FROM commits) AS ids").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_checkpoint_that_meets_a_lock_is_saved_once_that_goes() -> Result<()> {
    let database = Database::new().await?;
    let client = Client::new(database.store().await?);
    let id = client.enqueue(Work(0)).await?.id();
    let locked = Arc::new(Notify::new());
    let handler = |_: Work, ctx: Context, locked: Arc<Notify>| async move {
        locked.notified().await;
        ctx.save_checkpoint(&7).await?;
        Err::<(), _>(anyhow::Error::from(ctx.cancelled().await))
    };
    let worker = Worker::builder(client.clone()).handle_with(&locked, handler);
    let worker = worker.stop_policy(patient()).build()?.start().await?;
    let some = async |from: &str| anyhow::Ok(database.count(from).await? > 0);
    until("the claim", async || some("winddown.jobs WHERE state = 'running'").await).await?;

    let mut other = database.begin().await?;
    other.execute("SELECT FROM winddown.jobs FOR UPDATE").await?;
    locked.notify_one();
    until("a refusal", async || some("winddown.exchanges WHERE locked <> '{}'").await).await?;
    other.execute("ROLLBACK").await?;
    until("the save", async || some("winddown.journal").await).await?;

    assert_eq!(worker.stopper().stop_and_cancel().await.unsaved(), []);
    let job = client.job(id).await?.unwrap();
    assert_eq!((job.state(), job.attempts(), job.interruptions()), (JobState::Ready, 0, 1));
    Ok(())
}
