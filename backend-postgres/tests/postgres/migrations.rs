use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqlSafeStr};
use sqlx_core::migrate::{Migration, MigrationType, Migrator};
use winddown_core::store::JobStore;
use winddown_core::{Client, Error, Worker};
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::Postgres;

use crate::support::*;

/// Runs scripts as an application's own sqlx migrations.
async fn migrate(url: &str, scripts: Vec<String>) -> Result<()> {
    let migrations = scripts.into_iter().zip(1..).map(|(script, version)| {
        let sql = AssertSqlSafe(script).into_sql_str();
        Migration::new(version, "step".into(), MigrationType::Simple, sql, false)
    });
    let mut connection = PgConnection::connect(url).await?;
    Ok(Migrator::with_migrations(migrations.collect()).run(&mut connection).await?)
}

/// The application has a table called `jobs` too.
async fn migrate_both(url: &str, application_first: bool) -> Result<()> {
    let scripts = ["CREATE TABLE jobs (title text)", "INSERT INTO jobs VALUES ('cook')"];
    for application in [application_first, !application_first] {
        if application {
            migrate(url, scripts.map(String::from).into()).await?;
        } else {
            PostgresStore::connect(url).await?;
        }
    }
    Ok(())
}

async fn check_both(database: &Database) -> Result<()> {
    assert_eq!(database.count("public.jobs").await?, 1);
    assert_eq!(database.count("_sqlx_migrations").await?, 2);
    assert_eq!(database.count("winddown.store_format").await?, 1);
    exercise(&database.store().await?).await
}

#[tokio::test]
async fn migrations_run_beside_the_applications_in_either_order_and_twice() -> Result<()> {
    for application_first in [true, false] {
        let database = Database::new().await?;
        migrate_both(&database.url, application_first).await?;
        migrate_both(&database.url, application_first).await?;
        check_both(&database).await?;
    }
    Ok(())
}

#[tokio::test]
async fn eight_processes_migrate_at_once() -> Result<()> {
    if let Some(url) = child_url() {
        eprintln!("ready");
        std::io::stdin().read_line(&mut String::new())?;
        return migrate_both(&url, std::process::id().is_multiple_of(2)).await;
    }
    let database = Database::new().await?;
    // A process that waited for the lock must see what the one before it did, even so.
    database.set("default_transaction_isolation = serializable").await?;
    // An uncommitted schema of that name holds them up until all have found the store missing.
    let mut connection = database.connection().await?;
    let mut obstacle = connection.begin().await?;
    sqlx::raw_sql("CREATE SCHEMA winddown").execute(&mut *obstacle).await?;

    let mut children = try_join_all((0..8).map(|_| spawn_child(&database.url))).await?;
    children.iter_mut().for_each(|child| child.stdin = None);
    let waiting = "application_name = 'winddown' AND wait_event_type = 'Lock'";
    until("all to wait", async || Ok(database.sessions(waiting).await? == 8)).await?;
    obstacle.rollback().await?;

    for child in children {
        let output = soon("a migration", child.wait_with_output()).await??;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    check_both(&database).await
}

#[tokio::test]
async fn the_exported_sql_runs_under_another_tool() -> Result<()> {
    const NAME: &str = "My \"queue\" $$ $migration$ ' {start}";
    let database = Database::new().await?;
    let verifying = PostgresStore::builder().schema(NAME).verify_only(true);
    let error = verifying.clone().connect(&database.url).await.unwrap_err();
    assert!(matches!(error, Error::NotMigrated { .. }));
    assert!(error.to_string().contains("has no winddown store"), "{error}");
    assert_eq!(database.count("pg_namespace WHERE nspname LIKE 'My%'").await?, 0);

    let steps = winddown_postgres::migrations(NAME)?;
    assert_eq!((steps[0].format(), steps[0].in_transaction()), (1, true));
    migrate(&database.url, steps.iter().map(|step| step.sql().to_owned()).collect()).await?;
    exercise(&verifying.connect(&database.url).await?).await
}

#[tokio::test]
async fn a_role_needs_only_the_documented_rights() -> Result<()> {
    let server = Postgres::start()?;
    execute(&server.url(), "CREATE ROLE app LOGIN PASSWORD 'secret'").await?;
    let url = with_login(&server.url(), "app", "secret");
    let error = PostgresStore::connect(&url).await.unwrap_err();
    assert!(matches!(error, Error::Store { .. }));
    assert!(error.to_string().contains("permission denied"), "{error}");

    PostgresStore::connect(&server.url()).await?;
    let grants = "GRANT USAGE ON SCHEMA winddown TO app; \
                  GRANT USAGE ON ALL SEQUENCES IN SCHEMA winddown TO app; \
                  GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA winddown TO app";
    execute(&server.url(), grants).await?;
    exercise(&PostgresStore::connect(&with_parameter(&url, "verify_only", "true")).await?).await?;

    // To migrate, it is enough to own an empty schema.
    execute(&server.url(), "CREATE SCHEMA owned AUTHORIZATION app").await?;
    exercise(&PostgresStore::builder().schema("owned").connect(&url).await?).await
}

#[tokio::test]
async fn a_newer_format_is_used_only_while_it_allows_this_release() -> Result<()> {
    let database = Database::new().await?;
    let old = database.store().await?;
    let running = join(&old).await?;
    enqueue(&old).await?;
    let first = claim(&*running, 1, 1).await?;
    assert!(old.job(first[0].job).await?.is_some());

    let additive = "ALTER TABLE winddown.jobs ADD COLUMN later text; \
                    UPDATE winddown.store_format SET version = 99";
    database.execute(additive).await?;
    running.exchange(settling(2, vec![completion(&first[0])])).await?;
    exercise(&old).await?;
    exercise(&database.store().await?).await?;
    assert_eq!(database.count("winddown.store_format WHERE version = 99").await?, 1);

    database.execute("UPDATE winddown.store_format SET oldest_usable = 98").await?;
    let error = PostgresStore::connect(&database.url).await.unwrap_err();
    assert!(matches!(error, Error::Incompatible(_)));
    assert!(error.to_string().contains("format 98"), "{error}");
    let joined = old.join(worker_info(Duration::from_secs(1))).await;
    assert!(matches!(joined, Err(Error::Incompatible(_))));
    Ok(())
}

#[tokio::test]
async fn a_migration_that_fails_leaves_nothing() -> Result<()> {
    let database = Database::new().await?;
    database.execute("CREATE SCHEMA winddown; CREATE TABLE winddown.workers ()").await?;
    let error = PostgresStore::connect(&database.url).await.unwrap_err();
    assert!(error.to_string().contains("a schema of its own"), "{error}");
    assert_eq!(database.count("pg_tables WHERE schemaname = 'winddown'").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_running_worker_that_is_shut_out_renews_nothing_and_fails() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let handle = join(&store).await?;
    let worker = Worker::builder(Client::new(store)).handle(|_: Work, _| async { anyhow::Ok(()) });
    let worker = worker.stop_policy(patient()).build()?.start().await?;

    database.execute("UPDATE winddown.store_format SET version = 7, oldest_usable = 7").await?;
    let report = soon("the worker to end", worker.stopped()).await?;
    assert_eq!(report.exit_code(), 1);
    let names_it = |error: &str| error.contains("format 7");
    assert!(report.services().iter().filter_map(|one| one.error()).any(names_it), "{report:?}");

    database.execute("UPDATE winddown.workers SET expires_at = 0").await?;
    assert!(matches!(handle.heartbeat(0).await, Err(Error::Incompatible(_))));
    assert_eq!(database.count("winddown.workers WHERE name = 'test' AND expires_at = 0").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_damaged_cause_reads_as_none_and_a_store_can_refuse_a_call() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let id = enqueue(&store).await?;
    let changes = "UPDATE winddown.jobs SET state = 'cancelled', cancel_cause = 'parent'; \
                   CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS \
                   $$ BEGIN RAISE 'upgrade first' USING ERRCODE = 'WD003'; END $$; \
                   CREATE TRIGGER refuse BEFORE INSERT ON winddown.jobs EXECUTE FUNCTION refuse()";
    database.execute(changes).await?;
    assert_eq!(store.job(id).await?.unwrap().cancel_cause, None);
    let error = store.enqueue([job()].into()).await.unwrap_err();
    assert!(matches!(&error, Error::Incompatible(why) if why == "upgrade first"), "{error}");
    Ok(())
}
