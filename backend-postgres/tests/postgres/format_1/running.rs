//! A migration that is refused, cut short, or started many times at once.

use futures_util::future::try_join_all;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use winddown_core::Error;
use winddown_core::store::JobStore;
use winddown_postgres::PostgresStore;

use super::*;
use crate::pooler::Pooler;

/// Stores a job with a checkpoint, and stops a migration at that job until the connection closes.
/// The migration fails there if it has a time limit.
async fn gate(url: &str, id: JobId) -> Result<PgConnection> {
    let mut connection = PgConnection::connect(url).await?;
    let sql = format!(
        "{}; UPDATE winddown.jobs SET checkpoint = '7';
         CREATE FUNCTION public.gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             ASSERT current_setting('statement_timeout') = '0';
             PERFORM pg_advisory_xact_lock_shared(1);
             RETURN NEW;
         END $$;
         CREATE TRIGGER gate BEFORE UPDATE ON winddown.jobs
         FOR EACH ROW EXECUTE FUNCTION public.gate();
         SELECT pg_advisory_lock(1)",
        old_enqueue(id)
    );
    connection.execute(AssertSqlSafe(sql)).await?;
    Ok(connection)
}

async fn check_whole(store: &PostgresStore, id: JobId) -> Result<()> {
    assert_eq!(store.job(id).await?.unwrap().journal, ["7"]);
    Ok(())
}

/// Opens the gate once one migration is at it, and another has looked whether that is over.
async fn open_when_contended(url: &str, gate: PgConnection) -> Result<()> {
    let ours = "pg_stat_activity WHERE datname = current_database()";
    for condition in ["wait_event = 'advisory'", "query = 'ROLLBACK'"] {
        let sessions = format!("{ours} AND {condition}");
        until(condition, async || Ok(count(url, &sessions).await? > 0)).await?;
    }
    Ok(gate.close().await?)
}

#[tokio::test]
async fn eight_at_once_all_succeed_directly_and_through_a_pooler() -> Result<()> {
    let (database, pooler) = (Database::new().await?, Pooler::start()?);
    for (direct, url) in [(&database.url, &database.url), (&pooler.postgres.url(), &pooler.url)] {
        execute(direct, &script(1)).await?;
        let id = JobId::generate();
        let gate = gate(direct, id).await?;
        let connect =
            async { Ok(try_join_all((0..8).map(|_| PostgresStore::connect(url))).await?) };
        let (stores, ()) = tokio::try_join!(connect, open_when_contended(direct, gate))?;
        for store in stores {
            check_whole(&store, id).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_script_has_no_time_limit_and_a_connect_waits_for_it() -> Result<()> {
    let (database, id) = (old_store().await?, JobId::generate());
    database.set("statement_timeout = '1h'").await?;
    database.set("default_transaction_isolation = serializable").await?;
    let (gate, script) = (gate(&database.url, id).await?, script(2));
    let connect = async {
        waiting(&database, 1).await?;
        database.store().await
    };
    let open = open_when_contended(&database.url, gate);
    let ((), store, ()) = tokio::try_join!(database.execute(&script), connect, open)?;
    check_whole(&store, id).await
}

#[tokio::test]
async fn one_that_is_cut_short_leaves_format_1_whole() -> Result<()> {
    let (database, id) = (old_store().await?, JobId::generate());
    let gate = gate(&database.url, id).await?;
    tokio::select! {
        result = database.store() => panic!("it passed the gate: {result:?}"),
        seen = waiting(&database, 1) => seen?,
    }
    gate.close().await?;
    assert_eq!(database.count("winddown.jobs WHERE checkpoint = '7'").await?, 1);
    database.execute(&old_enqueue(JobId::generate())).await?;
    check_whole(&database.store().await?, id).await
}

#[tokio::test]
async fn verify_only_or_a_view_in_the_way_leaves_format_1_whole() -> Result<()> {
    let database = old_store().await?;
    let verifying = PostgresStore::builder().verify_only(true);
    let error = verifying.connect(&database.url).await.unwrap_err();
    assert!(matches!(error, Error::NotMigrated { .. }));
    assert!(error.to_string().contains("has format 1"), "{error}");

    database.execute("CREATE VIEW everything AS TABLE winddown.jobs").await?;
    let error = PostgresStore::connect(&database.url).await.unwrap_err();
    assert!(error.to_string().contains("drop what depends on it"), "{error}");
    assert!(has_format(&database, 1).await?);

    let own = "DROP VIEW everything; CREATE VIEW kinds AS SELECT kind FROM winddown.jobs; \
               CREATE FUNCTION winddown.own() RETURNS integer RETURN 1";
    database.execute(own).await?;
    exercise(&database.store().await?).await?;
    assert_eq!(database.count("kinds, winddown.own()").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_trigger_index_or_constraint_that_would_not_last_is_named() -> Result<()> {
    let database = old_store().await?;
    let trigger = |name: &str, value: &str| {
        format!(
            "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM {value}; RETURN NULL; END';
             CREATE TRIGGER {name} AFTER UPDATE ON winddown.jobs FOR EACH ROW EXECUTE FUNCTION {name}();"
        )
    };
    let triggers = [("audit", "NEW.checkpoint"), ("archive", "old.*"), ("harmless", "NEW.kind")];
    let own = triggers.map(|(name, value)| trigger(name, value)).concat();
    database.execute(&format!("{own} CREATE INDEX saved ON winddown.jobs (checkpoint)")).await?;
    database
        .execute("ALTER TABLE winddown.jobs ADD CONSTRAINT own CHECK (output <> checkpoint)")
        .await?;
    let error = PostgresStore::connect(&database.url).await.unwrap_err().to_string();
    for name in ["trigger audit", "trigger archive", "index saved", "constraint own"] {
        assert!(error.contains(name) && !error.contains("harmless"), "{error}");
    }
    assert!(has_format(&database, 1).await?);

    database.execute("DROP FUNCTION audit, archive CASCADE; DROP INDEX winddown.saved").await?;
    database.execute("ALTER TABLE winddown.jobs DROP CONSTRAINT own").await?;
    exercise(&database.store().await?).await
}

#[tokio::test]
async fn jobs_that_row_security_hides_are_not_copied_to_open_tables() -> Result<()> {
    let database = old_store().await?;
    database.execute("ALTER TABLE winddown.jobs ENABLE ROW LEVEL SECURITY").await?;
    let error = PostgresStore::connect(&database.url).await.unwrap_err().to_string();
    assert!(error.contains("row security") && has_format(&database, 1).await?, "{error}");
    Ok(())
}

#[tokio::test]
async fn a_deferred_trigger_does_not_stop_it() -> Result<()> {
    let (database, id) = (old_store().await?, JobId::generate());
    database
        .execute(&format!("{}; UPDATE winddown.jobs SET checkpoint = '7'", old_enqueue(id)))
        .await?;
    let trigger =
        "CREATE FUNCTION later() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER later AFTER UPDATE ON winddown.jobs INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION later()";
    database.execute(trigger).await?;
    check_whole(&database.store().await?, id).await
}
