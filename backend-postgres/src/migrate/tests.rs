//! The way to a made-up format 2.
#![cfg(unix)]

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use winddown_core::store::{Exchange, JobStore, NewJob, Next, Settlement, Want, WorkerInfo};
use winddown_core::{Error, JobId, JobState, WorkerId};
use winddown_testkit::servers::Postgres;

use super::SCRIPTS;
use crate::PostgresStore;
use crate::session::Source;

/// It would fail if it ran twice.
const SECOND: &str = "ALTER TABLE {schema}.jobs ADD COLUMN later text; \
                      UPDATE {schema}.store_format SET version = version + 1;";
const LONG: Duration = Duration::from_secs(600);

/// A store of format 1 with one job, on a server of its own.
async fn first_format() -> Result<(Postgres, JobId)> {
    let server = Postgres::start()?;
    let id = enqueue(&PostgresStore::connect(&server.url()).await?).await?;
    Ok((server, id))
}

/// Connects as a release whose second script is `second`.
async fn open(url: &str, second: &str) -> winddown_core::Result<PostgresStore> {
    let (settings, endpoint) = crate::url::parse(url)?;
    PostgresStore::open(settings, Source::Url(Arc::new(endpoint)), &[SCRIPTS[0], second]).await
}

async fn number(url: &str, sql: &str) -> Result<i32> {
    let mut connection = PgConnection::connect(url).await?;
    Ok(sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut connection).await?)
}

async fn version(url: &str) -> Result<i32> {
    number(url, "SELECT version FROM winddown.store_format").await
}

async fn enqueue(store: &PostgresStore) -> Result<JobId> {
    let id = JobId::generate();
    let job = NewJob::builder().id(id).queue("default").kind("work").args("{}").build();
    store.enqueue([job].into()).await?;
    Ok(id)
}

/// Claims and completes the one job that is ready.
async fn work(store: &PostgresStore, id: JobId) -> Result<()> {
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("test").lease(LONG);
    let info = info.queues(vec!["default".into()]).kinds(vec!["work".into()]).build();
    let worker = store.join(Arc::new(info)).await?;
    let wants = vec![Want::builder().queue("default").limit(1).build()];
    let reply =
        worker.exchange(Arc::new(Exchange::builder().number(1).wants(wants).build())).await?;
    assert!(worker.heartbeat(0).await?.live);
    let next = Next::Finish { state: JobState::Completed, output: None, keep: LONG };
    let end = Settlement::builder().job(id).token(reply.claimed[0].claim.token).next(next).build();
    worker.exchange(Arc::new(Exchange::builder().number(2).settlements(vec![end]).build())).await?;
    assert_eq!(store.job(id).await?.unwrap().state, JobState::Completed);
    Ok(())
}

#[tokio::test]
async fn it_is_made_once_by_several_at_a_time_and_keeps_the_jobs() -> Result<()> {
    let (server, id) = first_format().await?;
    let url = server.url();
    // This holds them up until all have found format 1.
    let mut obstacle = PgConnection::connect(&url).await?;
    obstacle.execute("BEGIN; LOCK winddown.jobs").await?;
    let release = async {
        let waiting = "SELECT count(*)::int FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
        while number(&url, waiting).await? < 4 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        anyhow::Ok(obstacle.close().await?)
    };
    let connect = async { Ok(try_join_all((0..4).map(|_| open(&url, SECOND))).await?) };
    let (stores, ()) = tokio::try_join!(connect, release)?;
    assert_eq!(version(&url).await?, 2);
    work(&stores[0], id).await
}

#[tokio::test]
async fn a_failure_or_verify_only_leaves_format_1_whole() -> Result<()> {
    let (server, id) = first_format().await?;
    let url = server.url();
    let error = open(&url, &format!("{SECOND} SELECT 1 / 0")).await.unwrap_err();
    assert!(error.to_string().contains("division by zero"), "{error}");
    let mut verifying = url::Url::parse(&url)?;
    verifying.query_pairs_mut().append_pair("verify_only", "true");
    let error = open(verifying.as_str(), SECOND).await.unwrap_err();
    assert!(matches!(error, Error::NotMigrated { .. }));
    assert!(error.to_string().contains("has format 1"), "{error}");

    assert_eq!(version(&url).await?, 1);
    work(&PostgresStore::connect(&url).await?, id).await?;
    open(&url, SECOND).await?;
    Ok(())
}

#[tokio::test]
async fn format_1_connects_afterwards_only_while_it_is_allowed() -> Result<()> {
    let (server, id) = first_format().await?;
    let url = server.url();
    open(&url, SECOND).await?;
    let old = PostgresStore::connect(&url).await?;
    work(&old, id).await?;
    work(&old, enqueue(&old).await?).await?;

    number(&url, "UPDATE winddown.store_format SET oldest_usable = 2 RETURNING version").await?;
    let error = PostgresStore::connect(&url).await.unwrap_err();
    assert!(matches!(&error, Error::Incompatible(why) if why.contains("format 2")), "{error}");
    let new = open(&url, SECOND).await?;
    work(&new, enqueue(&new).await?).await
}
