//! Commits where `synchronous_commit` is not at its default.

use anyhow::Result;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, Executor, PgConnection, Row};
use winddown_core::store::{Action, AdminStore, Firing, QueueSetting, Schedule, Write};
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::{Folder, Postgres};

use crate::pooler::Pooler;
use crate::support::*;

/// Notes the setting with which each write commits. A call may run deferred triggers early, so the
/// first trigger defers a second one anew.
const WATCH: &str = "
    CREATE TABLE commits (setting text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.commits VALUES (current_setting('synchronous_commit'));
        RETURN NULL;
    END $$;
    CREATE TABLE writes ();
    CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON writes
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
    CREATE FUNCTION defer() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        SET CONSTRAINTS public.at_commit DEFERRED;
        INSERT INTO public.writes DEFAULT VALUES;
        RETURN NULL;
    END $$;
    DO $$ DECLARE name text; BEGIN
        FOREACH name IN ARRAY '{jobs, schedules, queue_settings}'::text[] LOOP
            EXECUTE format('CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE OR DELETE
                ON winddown.%I INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION defer()', name);
        END LOOP;
    END $$";

/// The settings that were noted since the last call.
async fn noted(connection: &mut PgConnection) -> Result<Vec<String>> {
    let take = "WITH taken AS (DELETE FROM commits RETURNING *) SELECT DISTINCT * FROM taken";
    Ok(sqlx::query_scalar(take).fetch_all(connection).await?)
}

#[tokio::test]
async fn acknowledged_jobs_survive_a_crash_of_a_server_that_commits_asynchronously() -> Result<()> {
    let settings = ["synchronous_commit=off", "wal_writer_delay=10s"];
    let server = Postgres::start_in(Folder::new()?, &settings)?;
    let store = PostgresStore::connect(&server.url()).await?;
    execute(&server.url(), "CHECKPOINT").await?;
    for _ in 0..15 {
        enqueue(&store).await?;
    }
    server.server().restart()?;
    assert_eq!(count(&server.url(), "winddown.jobs").await?, 15);
    Ok(())
}

#[tokio::test]
async fn only_the_stores_own_commits_are_made_synchronous_and_none_is_weakened() -> Result<()> {
    for (set, expected) in [("off", "on"), ("local", "local"), ("remote_apply", "remote_apply")] {
        let pooler = Pooler::start()?;
        let direct = pooler.postgres.url();
        PostgresStore::connect(&direct).await?;
        execute(&direct, WATCH).await?;
        execute(&direct, &format!("ALTER ROLE postgres SET synchronous_commit = {set}")).await?;
        let mut watcher = PgConnection::connect(&direct).await?;

        for url in [&direct, &pooler.url] {
            let pool = PgPoolOptions::new().max_connections(1).connect(url).await?;
            let lent = PostgresStore::builder().connect_pool(pool.clone()).await?;
            for store in [PostgresStore::connect(url).await?, lent] {
                let mut check = async |what: &str, expected: &str| {
                    assert_eq!(noted(&mut watcher).await?, [expected], "{what} on {store:?}");
                    anyhow::Ok(())
                };
                let id = enqueue(&store).await?;
                check("a plain job", expected).await?;
                add(&store, keyed("key")).await?;
                check("a job with a key", expected).await?;
                store.change(&[id], &[], Action::Cancel { keep: HOUR }).await?;
                check("a cancel", expected).await?;
                store.configure("default", QueueSetting::Paused(true)).await?;
                check("a pause", expected).await?;

                let schedule = Schedule {
                    name: "s".into(),
                    timing: "t".into(),
                    template: "{}".into(),
                    next_at: 1,
                };
                store.put_schedule(&schedule).await?;
                check("a schedule", expected).await?;
                let firing = Firing { schedule, next_at: 2, jobs: vec![job()] };
                assert_eq!(join(&store).await?.fire([firing].into()).await?, 1);
                check("a tick", expected).await?;
                assert!(store.remove_schedule("s").await?);
                check("a schedule's removal", expected).await?;

                for job in [job(), keyed("key")] {
                    let mut transaction = pool.begin().await?;
                    write(&store, &mut transaction, Write::Enqueue([job].into())).await?;
                    transaction.commit().await?;
                    check("the application's transaction", set).await?;
                }
                // The pooler alternates between its two sessions.
                for _ in 0..2 {
                    let left = pool.fetch_one("SHOW synchronous_commit").await?;
                    assert_eq!(left.get::<&str, _>(0), set);
                }
            }
        }
    }
    Ok(())
}
