//! What becomes of the processes of format 1, and of a migration that they are in the way of.

use std::process::Command;

use futures_util::future::join_all;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};
use winddown_core::{Error, JobState};
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::{Folder, Postgres};

use super::*;

/// Makes a call as format 1 does, with a statement that the connection keeps. Returns its SQLSTATE.
async fn call(connection: &mut PgConnection, sql: &str) -> Option<String> {
    let error = sqlx::query(AssertSqlSafe(sql)).fetch_all(connection).await.err()?;
    Some(error.as_database_error().unwrap().code().unwrap().into_owned())
}

#[tokio::test]
async fn calls_that_waited_for_the_migration_fail_and_store_nothing() -> Result<()> {
    let database = old_store().await?;
    database.execute(&old_join(DEAD)).await?;
    let id = JobId::generate;
    let join = || old_join(LIVE).replace("8000-", "9000-");
    let calls =
        || [old_enqueue(id()), old_admit(id(), "NULL"), join(), old_heartbeat(), old_claim()];
    let mut connections = Vec::new();
    for sql in calls() {
        // So that the functions have their plans, as in a session that has been working.
        let mut connection = database.begin().await?;
        assert_eq!(call(&mut connection, &sql).await, None, "{sql}");
        connection.execute("ROLLBACK; SET lock_timeout = '1h'").await?;
        connections.push(connection);
    }

    let mut migration = database.begin().await?;
    migration.execute(AssertSqlSafe(script(2))).await?;
    let calls = calls();
    let made = join_all(connections.iter_mut().zip(&calls).map(|(one, sql)| call(one, sql)));
    let commit = async {
        waiting(&database, calls.len()).await?;
        anyhow::Ok(migration.execute("COMMIT").await?)
    };
    let (codes, committed) = tokio::join!(made, commit);
    committed?;
    assert_eq!([codes[0].as_deref(), codes[1].as_deref()], [Some("WD003"); 2]);
    assert!(codes.iter().all(Option::is_some), "{codes:?}");
    assert_eq!(database.count("winddown.jobs").await?, 0);
    assert_eq!(database.count("winddown.workers WHERE expires_at > winddown.now_ms()").await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_connected_process_is_told_to_upgrade() -> Result<()> {
    const COLUMNS: &str = "id, queue, kind, args, options, priority, attempts, interruptions, \
        crashes, crash_streak, created_at, due_at, finished_at, checkpoint, output, history, worker, \
        key, key_limit, turn, parents, cancel_cause, cancelled_by";
    let (database, id) = (old_store().await?, JobId::generate());
    database.execute(&[old_enqueue(id), old_join(DEAD), old_claim()].join(";")).await?;
    let end = format!(
        "ARRAY[('{id}', {OLD_WORKER}, 1, 'completed', NULL, 0, NULL, 1, 0, 0, 0, false, NULL)\
         ::winddown.settlement]"
    );
    let told = [
        old_enqueue(JobId::generate()),
        old_admit(JobId::generate(), "NULL"),
        format!(
            "SELECT winddown.reads_as(state, due_at, winddown.now_ms()) AS state, {COLUMNS} \
             FROM winddown.find_job('{id}')"
        ),
        format!(
            "SELECT next, state, {COLUMNS} FROM (SELECT next, (job).* \
             FROM winddown.list(NULL, NULL, NULL, '{{}}', NULL, 10)) AS page"
        ),
        "SELECT queue, winddown.reads_as(state, due_at, (SELECT winddown.now_ms())), count(*) \
         FROM winddown.jobs GROUP BY 1, 2"
            .into(),
        format!("SELECT * FROM winddown.change('{{{id}}}', '{{}}', 'cancel', NULL, 0)"),
        "SELECT FROM winddown.configure('default', 'paused', 1, NULL)".into(),
        "SELECT name, min(oldest) FROM winddown.ready_heads() GROUP BY name".into(),
        "SELECT winddown.count_held(id) FROM winddown.workers WHERE NOT gone".into(),
        format!("SELECT winddown.request_stop({OLD_WORKER})"),
        format!("SELECT winddown.settle_in_transaction({end})"),
        format!("SELECT * FROM winddown.leave({OLD_WORKER}, 10)"),
    ];
    // A worker repeats these until its heartbeat ends it.
    let failing = [
        old_claim(),
        old_join(LIVE),
        "SELECT * FROM winddown.prune(10)".into(),
        "SELECT * FROM winddown.rescue(NULL, 10)".into(),
        format!("SELECT * FROM winddown.settle_orphans({end})"),
        format!(
            "SELECT * FROM winddown.settle_apart({OLD_WORKER}, 2, {end}, '{{1}}', '{{{id}}}', 0, 0)"
        ),
        "SELECT * FROM winddown.fire('{}'::winddown.new_job[], 'tick', '', 0, 1)".into(),
    ];
    let mut old = database.connection().await?;
    for sql in told.iter().chain(&failing).chain([&old_heartbeat()]) {
        old.execute("BEGIN").await?;
        assert_eq!(call(&mut old, sql).await, None, "{sql}");
        old.execute("ROLLBACK").await?;
    }

    database.store().await?;
    for connection in [&mut old, &mut database.connection().await?] {
        for sql in &told {
            assert_eq!(call(connection, sql).await.as_deref(), Some("WD003"), "{sql}");
        }
        for sql in &failing {
            assert!(call(connection, sql).await.is_some(), "{sql}");
        }
        let beat = sqlx::query(AssertSqlSafe(old_heartbeat())).fetch_one(connection).await?;
        assert_eq!((beat.get("live"), beat.get("needed_format")), (false, 2));
    }
    let error = database.execute(&told[0]).await.unwrap_err();
    assert!(error.to_string().contains("upgrade winddown"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_live_worker_is_named_and_nothing_changes_until_it_has_left() -> Result<()> {
    let database = old_store().await?;
    database.execute(&old_join(LIVE)).await?;
    let error = PostgresStore::connect(&database.url).await.unwrap_err();
    assert!(matches!(error, Error::NotMigrated { .. }));
    assert!(error.to_string().contains("old-host:7"), "{error}");

    // By default, psql has no transaction and goes on after an error.
    let folder = Folder::new()?;
    let file = folder.write("2.sql", script(2))?;
    let psql = || {
        let mut command = Command::new(Postgres::psql()?);
        let output = command.args(["-X", "-d", &database.url, "-f"]).arg(&file).output()?;
        anyhow::Ok(String::from_utf8(output.stderr)?)
    };
    let errors = psql()?;
    assert!(errors.contains("workers of an earlier release are using it: old-host:7"), "{errors}");
    assert!(has_format(&database, 1).await?);
    database.execute(&[old_enqueue(JobId::generate()), old_claim()].join(";")).await?;

    database.execute(&format!("SELECT winddown.leave({OLD_WORKER}, 10)")).await?;
    let errors = psql()?;
    assert!(has_format(&database, 2).await?, "{errors}");
    let errors = psql()?;
    assert!(errors.contains("migrated already"), "{errors}");
    Ok(())
}

/// Resolves once the migration has failed to get its locks, and is pausing.
async fn first_try(database: &Database) -> Result<()> {
    until("a pause", async || Ok(database.sessions("wait_event = 'PgSleep'").await? == 1)).await
}

#[tokio::test]
async fn a_join_that_commits_while_the_migration_waits_stops_it() -> Result<()> {
    let database = old_store().await?;
    let mut joining = database.begin().await?;
    joining.execute(AssertSqlSafe(old_join(LIVE))).await?;
    let commit = async {
        waiting(&database, 1).await?;
        anyhow::Ok(joining.execute("COMMIT").await?)
    };
    let (connected, committed) = tokio::join!(PostgresStore::connect(&database.url), commit);
    committed?;
    assert!(matches!(connected, Err(Error::NotMigrated { .. })), "{connected:?}");
    assert!(has_format(&database, 1).await?);
    Ok(())
}

#[tokio::test]
async fn callers_go_on_while_an_open_transaction_holds_the_migration_up() -> Result<()> {
    let database = old_store().await?;
    // The migration must see what it waited for, whatever the database's default.
    database.set("default_transaction_isolation = 'repeatable read'").await?;
    let ids = [JobId::generate(), JobId::generate()];
    let mut tx = database.begin().await?;
    let save = "UPDATE winddown.jobs SET checkpoint = '7'";
    tx.execute(AssertSqlSafe(format!("{}; {save}", old_enqueue(ids[0])))).await?;
    let meanwhile = async {
        first_try(&database).await?;
        waiting(&database, 1).await?;
        soon("an enqueue", database.execute(&old_enqueue(ids[1]))).await??;
        anyhow::Ok(tx.execute("COMMIT").await?)
    };
    let (store, _) = tokio::try_join!(database.store(), meanwhile)?;
    assert_eq!(state(&store, ids[1]).await?, JobState::Ready);
    assert_eq!(database.count("winddown.journal WHERE entry = '7'").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_transaction_that_never_ends_is_named() -> Result<()> {
    let database = old_store().await?;
    database.set("lock_timeout = '1s'").await?;
    let tables = ["throughput", "queue_settings", "recent_claims", "stop_requests"];
    let reads = tables.map(|table| format!("TABLE winddown.{table}"));
    for sql in reads.into_iter().chain([old_enqueue(JobId::generate())]) {
        let mut tx = database.begin().await?;
        tx.execute(AssertSqlSafe(sql)).await?;
        let pid: i32 = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut tx).await?;

        let error = soon("the error", PostgresStore::connect(&database.url)).await?.unwrap_err();
        assert!(matches!(error, Error::Unavailable { .. }));
        let text = error.to_string();
        assert!(text.contains(&pid.to_string()) && text.contains("End them"), "{text}");
        tx.execute("ROLLBACK").await?;
    }
    assert!(has_format(&database, 1).await?);
    Ok(())
}
