//! A real PgBouncer in transaction mode, with no support for prepared statements.

use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use url::Url;
use winddown_core::store::{Action, AdminStore, JobStore, QueueSetting};
use winddown_core::{Error, JobState};
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::{Folder, Postgres, Program, Server};

use crate::support::*;

pub(crate) struct Pooler {
    /// Through the pooler.
    pub(crate) url: String,
    _pooler: Server,
    pub(crate) postgres: Postgres,
}

impl Pooler {
    /// Starts a server, and a pooler that shares two of its sessions among all clients.
    pub(crate) fn start() -> Result<Self> {
        let program = Program::find("pgbouncer")
            .or_else(|| Some(PathBuf::from("/usr/sbin/pgbouncer")).filter(|path| path.is_file()))
            .context("install PgBouncer (on Debian, `apt-get install pgbouncer`)")?;
        let postgres = Postgres::start()?;
        let mut url = Url::parse(&postgres.url())?;
        let pooler = Server::start(Folder::new()?, "process up", |folder, port| {
            let password = url.password().context("no password")?;
            folder.write("users", format!("\"postgres\" \"{password}\"\n"))?;
            let settings = format!(
                "[databases]\npostgres = host=127.0.0.1 port={} datestyle=ISO\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_type = md5\nauth_file = users\npool_mode = transaction\n\
                 default_pool_size = 2\nserver_round_robin = 1\n\
                 ignore_startup_parameters = extra_float_digits\n",
                postgres.server().port()
            );
            Ok(Program::new(&program).args([folder.write("pgbouncer.ini", settings)?]))
        })?;
        url.set_port(Some(pooler.port())).ok().context("no host")?;
        Ok(Self { url: url.into(), _pooler: pooler, postgres })
    }
}

/// The stores' statements differ only in their schemas, so one could pass for another unnoticed.
#[tokio::test]
async fn stores_that_share_a_poolers_sessions_never_run_each_others_statements() -> Result<()> {
    let pooler = Pooler::start()?;
    let work = async |number: usize| {
        let builder = PostgresStore::builder().schema(format!("store{number}"));
        let store = match number % 2 {
            0 => builder.connect(&pooler.url).await?,
            _ => builder.connect_pool(sqlx::PgPool::connect(&pooler.url).await?).await?,
        };
        for _ in 0..15 {
            exercise(&store).await?;
        }
        let counts = store.counts(&[]).await?;
        assert_eq!((counts[0].state, counts[0].jobs), (JobState::Completed, 15));
        let stored = count(&pooler.postgres.url(), &format!("store{number}.jobs")).await?;
        assert_eq!(stored, 15);
        anyhow::Ok(())
    };
    try_join_all((0..4).map(work)).await?;

    // Nothing stays behind in the sessions that other clients will get.
    let left = "(SELECT FROM pg_prepared_statements UNION ALL SELECT FROM pg_listening_channels() \
                UNION ALL SELECT FROM pg_settings \
                WHERE name LIKE '%timeout' AND source = 'session')";
    let mut connection = <sqlx::PgConnection as sqlx::Connection>::connect(&pooler.url).await?;
    for _ in 0..2 {
        let rows = sqlx::raw_sql(left).fetch_all(&mut connection).await?;
        assert_eq!(rows.len(), 0);
    }
    Ok(())
}

#[tokio::test]
async fn an_enqueue_through_a_pooler_wakes_a_worker_that_connects_directly() -> Result<()> {
    let pooler = Pooler::start()?;
    let worker = join(&PostgresStore::connect(&pooler.postgres.url()).await?).await?;
    enqueue(&PostgresStore::connect(&pooler.url).await?).await?;
    soon("a hint", worker.wait()).await.map(drop)
}

#[tokio::test]
async fn a_pooler_refusing_a_password_is_an_error_that_a_retry_will_not_cure() -> Result<()> {
    let pooler = Pooler::start()?;
    let result = PostgresStore::connect(&with_login(&pooler.url, "postgres", "wrong")).await;
    assert!(matches!(result, Err(Error::Store { .. })), "{result:?}");
    Ok(())
}

#[tokio::test]
async fn a_pause_and_a_cancel_reach_a_worker_that_cannot_listen() -> Result<()> {
    let pooler = Pooler::start()?;
    let store = PostgresStore::connect(&pooler.url).await?;
    let worker = join(&store).await?;
    let (running, ready) = (enqueue(&store).await?, enqueue(&store).await?);

    store.configure("default", QueueSetting::Paused(true)).await?;
    assert_eq!(claim(&*worker, 1, 1).await?, []);
    store.configure("default", QueueSetting::Paused(false)).await?;
    assert_eq!(claim(&*worker, 2, 1).await?[0].job, running);

    let cancelled = store.change(&[running, ready], &[], Action::Cancel { keep: HOUR }).await?;
    assert_eq!(cancelled, [running, ready]);
    assert_eq!(worker.heartbeat(0).await?.cancelled, [running]);
    assert_eq!(claim(&*worker, 3, 1).await?, []);
    Ok(())
}
