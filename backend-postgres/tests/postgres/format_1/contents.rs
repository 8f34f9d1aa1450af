//! What the store holds afterwards.

use std::process::Command;

use anyhow::ensure;
use winddown_core::JobState;
use winddown_core::store::{Action, AdminStore, Expired, JobStore};
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::Postgres;

use super::*;

fn layout(database: &Database) -> Result<Vec<String>> {
    let program = Postgres::psql()?.with_file_name("pg_dump");
    let dump = Command::new(program).args(["--schema-only", &database.url]).output()?;
    ensure!(dump.status.success(), "{}", String::from_utf8_lossy(&dump.stderr));
    // The lines that begin with a backslash have a random key.
    let dump = String::from_utf8(dump.stdout)?;
    Ok(dump.lines().filter(|line| !line.starts_with('\\')).map(String::from).collect())
}

#[tokio::test]
async fn a_migrated_store_has_the_layout_of_a_new_one() -> Result<()> {
    let (new, connected, scripted) =
        (Database::new().await?, old_store().await?, old_store().await?);
    new.store().await?;
    connected.store().await?;
    scripted.execute(&script(2)).await?;
    let expected = layout(&new)?;
    for database in [connected, scripted] {
        let found = layout(&database)?;
        assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found != expected), None);
        assert_eq!(found.len(), expected.len());
        assert!(has_format(&database, 2).await? && has_format(&new, 2).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_store_whose_tables_are_published_migrates_and_works() -> Result<()> {
    let database = old_store().await?;
    let publish = "INSERT INTO winddown.recent_claims VALUES ('other', 1e15, 1); \
                   CREATE PUBLICATION everything FOR ALL TABLES";
    database.execute(publish).await?;
    exercise(&database.store().await?).await?;
    // A published table needs a primary key for any update or delete.
    let keyless = "pg_publication_tables WHERE NOT EXISTS (SELECT FROM pg_index \
                   WHERE indrelid = format('%I.%I', schemaname, tablename)::regclass AND indisprimary)";
    assert_eq!(database.count(keyless).await?, 0);
    Ok(())
}

#[tokio::test]
async fn arguments_and_checkpoints_stay_byte_for_byte() -> Result<()> {
    // Several ranges of pages, with texts that are short, long, compressed and stored apart.
    let fill = r#"
        INSERT INTO winddown.jobs (kind, state, args, checkpoint)
        SELECT 'work', (ARRAY['ready', 'completed', 'scheduled'])[n % 3 + 1],
            CASE WHEN n % 1000 = 0
                THEN (SELECT string_agg(md5(part || '.' || n), '') FROM generate_series(1, 400) part)
                ELSE repeat(md5(n::text), (ARRAY[1, 40, 40, 50, 2000])[n % 5 + 1]) END,
            CASE WHEN n % 2 = 0 THEN '{"é\u0000": 1e3, "n": ' || n || '}' END
        FROM generate_series(1, 20000) AS n;
        CREATE TABLE before AS SELECT id, args, checkpoint FROM winddown.jobs"#;
    let same = "before, winddown.read_job(before.id) AS job WHERE job.args = before.args \
                AND coalesce(job.journal, '{NULL}') = ARRAY[checkpoint]";
    for scripted in [false, true] {
        let database = old_store().await?;
        database.execute(fill).await?;
        if scripted {
            database.execute(&script(2)).await?;
        }
        database.store().await?;
        assert_eq!(database.count(same).await?, 20_000);
        let unmoved = "winddown.jobs WHERE state <> 'completed' \
                       AND pg_column_size(args) BETWEEN 300 AND 2000";
        assert_eq!(database.count(unmoved).await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn jobs_that_one_crash_would_fail_are_never_claimed_ahead() -> Result<()> {
    let database = old_store().await?;
    let fill = r#"
        INSERT INTO winddown.jobs (args, kind, state, options, checkpoint) VALUES
            ('1', 'marked', 'ready', '{"at_most_once":true}', NULL),
            ('1', 'marked', 'failed', '{"max_crashes":0,"a":"\u0000"}', '1'),
            ('1', 'marked', 'waiting', 'damaged "max_crashes":1}', NULL),
            ('1', 'plain', 'completed', '{"at_most_once":true}', '1'),
            ('1', 'plain', 'ready', '{"max_crashes":10,"at_most_once":false}', '1'),
            ('1', 'plain', 'ready', NULL, NULL)"#;
    database.execute(fill).await?;
    database.store().await?;
    let right = "winddown.jobs WHERE (never_ahead IS TRUE) = (kind = 'marked')";
    assert_eq!(database.count(right).await?, 6);
    Ok(())
}

#[tokio::test]
async fn a_completed_parent_is_pinned_by_a_dependant_that_had_failed() -> Result<()> {
    let database = old_store().await?;
    let (parent, child) = (JobId::generate(), JobId::generate());
    // The last two are damaged.
    let fill = format!(
        "INSERT INTO winddown.jobs (id, kind, args, state, finished_at, expires_at, parents) VALUES
            ('{parent}', 'work', '1', 'completed', 0, 0, NULL),
            ('{child}', 'work', '1', 'failed', 0, 1e15, '{{{parent}}}'),
            (DEFAULT, 'work', '', 'cancelled', 0, 1e15, '{{NULL,{child},{child}}}'),
            (DEFAULT, 'work', '{{', 'no such state', NULL, NULL, '{{}}')"
    );
    database.execute(&fill).await?;
    let store = database.store().await?;
    let worker = join(&store).await?;
    worker.prune(10).await?;
    assert_eq!(state(&store, parent).await?, JobState::Completed);

    assert_eq!(store.change(&[child], &[], Action::Delete).await?, [child]);
    worker.prune(10).await?;
    assert_eq!(store.job(parent).await?, None);
    Ok(())
}

#[tokio::test]
async fn unblocking_that_was_half_done_is_finished_in_order() -> Result<()> {
    let database = old_store().await?;
    let [parent, first, second, last] = [(); 4].map(|()| JobId::generate());
    // A handler's transaction completes the parent, and so stores what that sets off.
    let complete = format!(
        "SELECT winddown.settle_in_transaction(ARRAY[('{parent}', {OLD_WORKER}, 1, 'completed', \
         NULL, 3600000, NULL, 1, 0, 0, 0, false, NULL)::winddown.settlement])"
    );
    let calls = [
        old_admit(parent, "NULL"),
        old_admit(last, &format!("'{{{parent}}}'")),
        old_admit(first, "NULL"),
        old_admit(second, "NULL"),
        old_join(DEAD),
        old_claim(),
        complete,
    ];
    database.execute(&calls.join(";")).await?;
    assert_eq!(database.count("winddown.releases").await?, 2);

    let worker = join(&database.store().await?).await?;
    for (number, expected) in [(1, first), (3, second), (5, last)] {
        let held = claim(&*worker, number, 10).await?;
        assert_eq!(Vec::from_iter(held.iter().map(|claim| claim.job)), [expected]);
        worker.exchange(settling(number + 1, vec![completion(&held[0])])).await?;
    }
    database.check_tidy().await
}

#[tokio::test]
async fn a_dead_workers_job_is_rescued_afterwards() -> Result<()> {
    let database = old_store().await?;
    let id = JobId::generate();
    database.execute(&[old_enqueue(id), old_join(DEAD), old_claim()].join(";")).await?;
    let store = database.store().await?;
    let orphans = join(&store).await?.rescue(Some(Expired::before(store.now().await?)), 10).await?;
    let found = orphans.iter().map(|one| (one.claim.job, one.worker_name.as_str(), one.stopping));
    assert_eq!(Vec::from_iter(found), [(id, "old-host:7", false)]);
    Ok(())
}

#[tokio::test]
async fn a_role_keeps_its_rights_whichever_role_migrates() -> Result<()> {
    let server = Postgres::start()?;
    let set_up = "CREATE ROLE \"the app\" LOGIN PASSWORD 'secret'; \
                  CREATE ROLE owner LOGIN PASSWORD 'secret'; \
                  GRANT CREATE ON DATABASE postgres TO owner";
    execute(&server.url(), set_up).await?;
    let [owner, app] = ["owner", "the app"].map(|role| with_login(&server.url(), role, "secret"));
    let grants = "GRANT USAGE ON SCHEMA winddown TO \"the app\"; \
                  GRANT USAGE ON ALL SEQUENCES IN SCHEMA winddown TO \"the app\"; \
                  GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA winddown TO \"the app\"";
    for migrator in [&owner, &server.url()] {
        execute(&server.url(), "DROP SCHEMA IF EXISTS winddown CASCADE").await?;
        execute(&owner, &(script(1) + grants)).await?;
        let error = PostgresStore::connect(&app).await.unwrap_err();
        assert!(error.to_string().contains("permission denied"), "{error}");

        PostgresStore::connect(migrator).await?;
        for url in [&app, &owner] {
            exercise(&PostgresStore::connect(url).await?).await?;
            let denied = "pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS action \
                          WHERE relnamespace = 'winddown'::regnamespace AND relkind = 'r' \
                          AND NOT has_table_privilege(oid, action)";
            assert_eq!(count(url, denied).await?, 0);
        }
        let store = PostgresStore::connect(&app).await?;
        add(&store, keyed("line")).await?;
        let mut connection = <sqlx::PgConnection as sqlx::Connection>::connect(&app).await?;
        let id = run_statement(&store, &mut connection, PLAIN_JSON).await?[0].0;
        assert_eq!(state(&store, id).await?, JobState::Ready);
    }
    Ok(())
}
