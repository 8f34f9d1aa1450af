//! An application's transactions, written once and tested with the test queue on both SQL backends.

use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use winddown::{Backoff, Context, Job, JobOptions, JobSpec, JobState, Unique, Worker, sqlx};
use winddown_testkit::{TestQueue, TestWorker};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Credit {
    Commit,
    RollBack,
    /// Fails at its first attempt.
    Fail,
}

impl Job for Credit {
    const KIND: &'static str = "credit";
    type Output = u32;

    fn options() -> JobOptions {
        JobOptions::new().backoff(Backoff::fixed(HOUR))
    }
}

/// The tests, for a module that has a `Pool` and a `database()`.
macro_rules! tests {
    () => {
        async fn credit(job: Credit, ctx: Context, pool: Pool) -> Result<u32> {
            if job == Credit::Fail && ctx.attempt() == 1 {
                bail!("not yet");
            }
            let mut tx = winddown::begin(&pool).await?;
            sqlx::query("INSERT INTO credits VALUES ($1)").bind(1).execute(&mut *tx).await?;
            ctx.complete_in(&mut tx, &7).await?;
            if job != Credit::RollBack {
                tx.commit().await?;
            }
            Ok(0)
        }

        async fn set_up(url: &str) -> Result<(TestQueue, TestWorker, Pool)> {
            let queue = TestQueue::on(winddown::connect(url).await?);
            let pool = Pool::connect(url).await?;
            sqlx::query("CREATE TABLE credits (amount integer)").execute(&pool).await?;
            let worker = Worker::builder(queue.client()).handle_with(&pool, credit);
            let worker = queue.worker(worker).await?;
            Ok((queue, worker, pool))
        }

        async fn credits(pool: &Pool) -> Result<i64> {
            Ok(sqlx::query_scalar("SELECT count(*) FROM credits").fetch_one(pool).await?)
        }

        #[tokio::test]
        async fn a_job_is_enqueued_and_completed_only_by_a_commit() -> Result<()> {
            let (_database, url) = database()?;
            let (queue, mut worker, pool) = set_up(&url).await?;
            let enqueue = || queue.client().enqueue(Credit::Commit).unique(Unique::by_args());

            let mut tx = winddown::begin(&pool).await?;
            enqueue().tx(&mut tx).await?;
            tx.rollback().await?;
            assert_eq!(queue.enqueued::<Credit>().await?, []);

            let mut tx = winddown::begin(&pool).await?;
            let first = enqueue().key("account", 1).tx(&mut tx).await?;
            let second = enqueue().tx(&mut tx).await?;
            tx.commit().await?;
            assert!(!first.is_duplicate() && second.is_duplicate() && second.id() == first.id());
            assert_eq!(queue.enqueued::<Credit>().await?, [Credit::Commit]);

            assert_eq!(worker.run_id(first.id()).await?.output_of::<Credit>()?, 7);
            let undone = worker.run(Credit::RollBack).await?;
            assert!(undone.last_error().is_some_and(|error| error.contains("did not commit")));
            assert_eq!(credits(&pool).await?, 1);
            Ok(())
        }

        #[tokio::test]
        async fn a_message_arrives_only_by_a_commit_and_jumps_end_waits() -> Result<()> {
            let (_database, url) = database()?;
            let (queue, _, pool) = set_up(&url).await?;
            let handler = async |_: Credit, ctx: Context| {
                let amount = ctx.receive::<u32>("amount", HOUR * 72).await?;
                ctx.sleep("cool off", HOUR).await?;
                anyhow::Ok(amount.unwrap_or(0))
            };
            let client = queue.client();
            let mut worker = queue.worker(Worker::builder(client.clone()).handle(handler)).await?;
            let id = worker.run(Credit::Commit).await?.id();

            let mut tx = winddown::begin(&pool).await?;
            client.send(id, "amount", &1).tx(&mut tx).await?;
            tx.rollback().await?;
            assert!(worker.drain_for(HOUR * 71).await?.is_empty());

            let mut tx = winddown::begin(&pool).await?;
            let unknown = client.send(winddown::JobId::generate(), "amount", &2).tx(&mut tx).await;
            assert!(matches!(unknown, Err(winddown::Error::NotFound(_))));
            assert_eq!(client.send(id, "amount", &3).tx(&mut tx).await?.id(), id);
            tx.commit().await?;
            let runs = worker.drain_for(HOUR * 2).await?;
            assert_eq!(Vec::from_iter(runs.iter().map(|job| job.output())), [None, Some("3")]);
            Ok(())
        }

        #[tokio::test]
        async fn running_one_job_leaves_the_others_as_they_were() -> Result<()> {
            let (_database, url) = database()?;
            let (queue, mut worker, pool) = set_up(&url).await?;
            let (client, once) = (queue.client(), JobOptions::new().at_most_once());
            client.enqueue_many([Credit::Commit, Credit::Fail]).options(once).await?;
            let ahead = queue.records::<Credit>().await?;

            let job = worker.run(JobSpec::from(Credit::Commit).delay(HOUR)).await?;
            assert_eq!((job.state(), credits(&pool).await?), (JobState::Completed, 1));
            let after = queue.records::<Credit>().await?;
            assert_eq!(format!("{:?}", &after[..2]), format!("{ahead:?}"));

            client.pause("default").await?;
            let error = worker.run_id(ahead[0].id()).await.unwrap_err();
            assert!(error.to_string().contains("paused"), "{error}");
            Ok(())
        }

        #[tokio::test]
        async fn a_jump_brings_a_job_with_any_id_nearer() -> Result<()> {
            let (_database, url) = database()?;
            let (queue, mut worker, pool) = set_up(&url).await?;
            let statement = queue.client().enqueue(Credit::Commit).delay(HOUR).statement()?;
            let (id, highest) = (statement.ids()[0], winddown::JobId::from_bytes([255; 16]));
            let json = statement.json().replace(&id.to_string(), &highest.to_string());
            sqlx::query(sqlx::AssertSqlSafe(statement.sql())).bind(json).execute(&pool).await?;
            assert!(worker.drain().await?.is_empty());
            queue.advance(HOUR);
            assert_eq!(worker.drain().await?.len(), 1);
            Ok(())
        }

        #[tokio::test]
        async fn a_jump_brings_only_earlier_jobs_nearer() -> Result<()> {
            let (_database, url) = database()?;
            let (queue, mut worker, pool) = set_up(&url).await?;
            let earlier = queue.client().enqueue(Credit::Commit).delay(HOUR).await?.id();
            queue.advance(HOUR * 2);
            queue.client().enqueue(Credit::Fail).delay(HOUR).await?;
            assert_eq!(Vec::from_iter(worker.drain().await?.iter().map(|job| job.id())), [earlier]);

            // It fails after one hour, and its retry is due after two hours and a quarter at most.
            let states = async |worker: &mut TestWorker, time| {
                anyhow::Ok(Vec::from_iter(
                    worker.drain_for(time).await?.iter().map(|job| job.state()),
                ))
            };
            assert_eq!(states(&mut worker, HOUR * 3 / 2).await?, [JobState::Scheduled]);
            assert_eq!(states(&mut worker, HOUR).await?, [JobState::Completed]);
            assert_eq!(credits(&pool).await?, 2);
            Ok(())
        }
    };
}

mod sqlite {
    use super::*;

    type Pool = sqlx::SqlitePool;

    fn database() -> Result<(impl Sized, String)> {
        let folder = tempfile::tempdir()?;
        let url = format!("sqlite://{}", folder.path().join("app.db").display());
        Ok((folder, url))
    }

    tests!();

    /// After `pool.begin()` the worker's write would get in, and the application's would fail.
    #[tokio::test]
    async fn begin_keeps_other_writers_out_from_the_start() -> Result<()> {
        let (_database, url) = database()?;
        let (.., pool) = set_up(&url).await?;
        let _tx = winddown::begin(&pool).await?;
        let mut other = pool.acquire().await?;
        sqlx::query("PRAGMA busy_timeout = 0").execute(&mut *other).await?;
        let write = sqlx::query("INSERT INTO credits VALUES (1)").execute(&mut *other).await;
        assert!(write.unwrap_err().to_string().contains("locked"));
        Ok(())
    }
}

mod postgres {
    use super::*;

    type Pool = sqlx::PgPool;

    fn database() -> Result<(impl Sized, String)> {
        let server = winddown_testkit::servers::Postgres::start()?;
        let url = server.url();
        Ok((server, url))
    }

    tests!();
}
