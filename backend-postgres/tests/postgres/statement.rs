//! The statement for other drivers, in what the conformance suite leaves to PostgreSQL.

use anyhow::Result;
use serde_json::{Value, json};
use sqlx::{Connection, Executor, PgConnection};
use winddown_core::store::{JobStore, UniqueKey};
use winddown_core::{JobId, JobState};
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::{Folder, Postgres};

use crate::pooler::Pooler;
use crate::support::*;

const UNIQUE: &str = r#"{"kind": "work", "args": 0, "unique": {"key": "one"}}"#;

/// Jobs that between them use every table and sequence that the statement does.
fn every_sort() -> String {
    let first = JobId::generate();
    let jobs = json!([
        {"kind": "work", "args": "long".repeat(100), "id": first, "metadata": {"a": "\0"}},
        {"kind": "work", "args": 0, "after": [first], "key": {"name": "a\\b", "limit": 1}},
        {"kind": "work", "args": 0, "key": {"name": "line", "limit": 1}},
        {"kind": "work", "args": {"\n": 0}, "unique": {"by_args": true}},
    ]);
    jobs.to_string()
}

async fn enqueue_every_sort(store: &PostgresStore, connection: &mut PgConnection) -> Result<()> {
    use JobState::{Ready, Waiting};
    connection.execute("BEGIN").await?;
    let mut outcomes = run_statement(store, connection, &every_sort()).await?;
    outcomes.extend(run_statement(store, connection, PLAIN_JSON).await?);
    connection.execute("COMMIT").await?;
    let mut states = Vec::new();
    for (id, ..) in outcomes {
        states.push(state(store, id).await?);
    }
    assert_eq!(states, [Ready, Waiting, Ready, Ready, Ready]);
    assert_eq!(check(store, false).await?, []);
    Ok(())
}

fn code(error: &anyhow::Error) -> Option<String> {
    Some(error.downcast_ref::<sqlx::Error>()?.as_database_error()?.code()?.into_owned())
}

#[tokio::test]
async fn there_is_a_row_for_each_job_in_order() -> Result<()> {
    let database = Database::new().await?;
    let (store, mut connection) = (database.store().await?, database.connection().await?);
    let ids = [(); 5].map(|()| JobId::generate());
    let holds = |replace: bool| json!({"key": "one", "replace": replace});
    let uniques = [holds(false), Value::Null, holds(false), holds(true), holds(false)];
    let job = |(id, unique)| json!({"kind": "work", "args": 0, "id": id, "unique": unique});
    let jobs = Value::from_iter(ids.into_iter().zip(uniques).map(job)).to_string();
    let mut expected = [
        (ids[0], false, None),
        (ids[1], false, None),
        (ids[0], true, None),
        (ids[3], false, Some(ids[0])),
        (ids[3], true, None),
    ];
    assert_eq!(run_statement(&store, &mut connection, &jobs).await?, expected);
    expected[2].0 = ids[3];
    assert_eq!(run_statement(&store, &mut connection, &jobs).await?, expected);
    assert_eq!(run_statement(&store, &mut connection, "[]").await?, []);
    Ok(())
}

#[tokio::test]
async fn the_second_of_two_open_transactions_has_the_id_of_the_job_that_stays() -> Result<()> {
    for end in ["ROLLBACK", "COMMIT"] {
        let database = Database::new().await?;
        let store = database.store().await?;
        let (mut first, mut second) = (database.begin().await?, database.begin().await?);
        let firsts = run_statement(&store, &mut first, UNIQUE).await?[0].0;
        let end_first = async {
            let waits = async || Ok(database.sessions("wait_event_type = 'Lock'").await? == 1);
            until("the second to wait", waits).await?;
            anyhow::Ok(first.execute(end).await?)
        };
        let (rows, _) = tokio::try_join!(run_statement(&store, &mut second, UNIQUE), end_first)?;
        second.execute("COMMIT").await?;

        let (id, duplicate, _) = rows[0];
        assert_eq!([duplicate, id == firsts], [end == "COMMIT"; 2]);
        assert_eq!(database.count("winddown.jobs").await?, 1);
        assert_eq!(state(&store, id).await?, JobState::Ready);
    }
    Ok(())
}

#[tokio::test]
async fn a_dependant_runs_whose_parent_another_transaction_was_storing_too() -> Result<()> {
    let database = Database::new().await?;
    let (store, id) = (database.store().await?, JobId::generate());
    let parent = json!({"kind": "work", "args": 0, "id": id});
    let both = json!([parent, {"kind": "work", "args": 0, "after": [id]}]).to_string();
    let (mut first, mut second) = (database.begin().await?, database.connection().await?);
    run_statement(&store, &mut first, &parent.to_string()).await?;
    let end_first = async {
        let waits = async || Ok(database.sessions("wait_event_type = 'Lock'").await? == 1);
        until("the second to wait", waits).await?;
        anyhow::Ok(first.execute("COMMIT").await?)
    };
    let (rows, _) = tokio::try_join!(run_statement(&store, &mut second, &both), end_first)?;

    let worker = join(&store).await?;
    let claims = claim(&*worker, 1, 10).await?;
    worker.exchange(settling(2, claims.iter().map(completion).collect())).await?;
    assert_eq!(state(&store, rows[1].0).await?, JobState::Ready);
    Ok(())
}

#[tokio::test]
async fn an_old_snapshot_fails_rather_than_store_a_duplicate() -> Result<()> {
    for begin in ["BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN ISOLATION LEVEL SERIALIZABLE"] {
        let database = Database::new().await?;
        let (store, mut tx) = (database.store().await?, database.connection().await?);
        tx.execute(begin).await?;
        tx.execute("SELECT").await?;
        let holder = run_statement(&store, &mut database.connection().await?, UNIQUE).await?[0].0;
        let error = run_statement(&store, &mut tx, UNIQUE).await.unwrap_err();
        assert_eq!(code(&error).as_deref(), Some("40001"), "{error}");

        tx.execute("ROLLBACK").await?;
        tx.execute(begin).await?;
        assert_eq!(run_statement(&store, &mut tx, UNIQUE).await?, [(holder, true, None)]);
        let keyed = run_statement(&store, &mut tx, &every_sort()).await?[2].0;
        tx.execute("COMMIT").await?;
        assert_eq!(state(&store, keyed).await?, JobState::Ready);
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_has_its_code_and_names_the_job_and_the_field() -> Result<()> {
    let database = Database::new().await?;
    let (store, mut connection) = (database.store().await?, database.connection().await?);
    let unknown = format!(r#""after": ["{}"]"#, JobId::generate());
    for (wrong, path) in [(r#""key": {"name": "a", "limit": 0}"#, "key.limit"), (&unknown, "after")]
    {
        let jobs = format!(r#"[{PLAIN_JSON}, {PLAIN_JSON}, {{"kind": "k", "args": 0, {wrong}}}]"#);
        let error = run_statement(&store, &mut connection, &jobs).await.unwrap_err();
        assert_eq!(code(&error).as_deref(), Some("22023"));
        assert!(error.to_string().contains(&format!("winddown: \"{path}\" of job 2 ")), "{error}");
    }
    let error = connection.execute("SELECT winddown.enqueue(NULL)").await.unwrap_err();
    assert!(error.to_string().contains("winddown: the JSON is NULL"), "{error}");
    Ok(())
}

/// Many subtransactions in one transaction slow every session of the server. Each takes an id.
#[tokio::test]
async fn it_takes_no_subtransaction_for_each_job() -> Result<()> {
    let server = Postgres::start_in(Folder::new()?, &["autovacuum=off"])?;
    let store = PostgresStore::connect(&server.url()).await?;
    let mut connection = PgConnection::connect(&server.url()).await?;
    let unique = json!({"by_args": true, "replace": true});
    let job = |number: u8| json!({"kind": "work", "args": number, "unique": unique});
    let replacing = Value::from_iter((0..100).map(job)).to_string();
    let plain = format!("[{}]", [PLAIN_JSON; 200].join(","));
    let next = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint";
    for (jobs, ids) in [(&every_sort(), 1), (&plain, 1), (&replacing, 1), (&replacing, 2)] {
        let before: i64 = sqlx::query_scalar(next).fetch_one(&mut connection).await?;
        run_statement(&store, &mut connection, jobs).await?;
        let after: i64 = sqlx::query_scalar(next).fetch_one(&mut connection).await?;
        assert_eq!(after - before, ids, "{jobs:.80}");
    }
    assert_eq!(count(&server.url(), "winddown.jobs WHERE state = 'cancelled'").await?, 100);
    Ok(())
}

#[tokio::test]
async fn it_needs_only_the_documented_rights_and_no_setting_of_the_session() -> Result<()> {
    let server = Postgres::start()?;
    // With the name of its channel, this one is cut inside a character.
    let name = format!("My \"queue\" '{}", "é".repeat(25));
    let builder = PostgresStore::builder().schema(&name);
    builder.clone().connect(&server.url()).await?;
    let schema = format!("\"{}\"", name.replace('"', "\"\""));
    let grants = format!(
        "CREATE ROLE app LOGIN PASSWORD 'secret'; GRANT USAGE ON SCHEMA {schema} TO app; \
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO app; \
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO app"
    );
    execute(&server.url(), &grants).await?;
    let url = with_login(&server.url(), "app", "secret");
    let store = builder.verify_only(true).connect(&url).await?;
    let worker = join(&store).await?;

    let mut connection = PgConnection::connect(&url).await?;
    let odd = "CREATE TEMPORARY TABLE jobs (); CREATE TEMPORARY TABLE hints (); \
               SET search_path = pg_temp; SET standard_conforming_strings = off";
    connection.execute(odd).await?;
    run_statement(&store, &mut connection, PLAIN_JSON).await?;
    soon("a hint", worker.wait()).await?;
    enqueue_every_sort(&store, &mut connection).await
}

#[tokio::test]
async fn through_a_pooler_it_wakes_a_worker_that_connects_directly() -> Result<()> {
    let pooler = Pooler::start()?;
    let worker = join(&PostgresStore::connect(&pooler.postgres.url()).await?).await?;
    let store = PostgresStore::connect(&pooler.url).await?;
    let mut connection = PgConnection::connect(&pooler.url).await?;
    connection.execute("BEGIN").await?;
    run_statement(&store, &mut connection, PLAIN_JSON).await?;
    connection.execute("COMMIT").await?;
    soon("a hint", worker.wait()).await?;
    enqueue_every_sort(&store, &mut connection).await
}

#[tokio::test]
async fn a_transaction_that_wakes_no_worker_can_be_prepared() -> Result<()> {
    let server = Postgres::start_in(Folder::new()?, &["max_prepared_transactions=1"])?;
    let store = PostgresStore::builder().poll_only(true).connect(&server.url()).await?;
    let mut tx = PgConnection::connect(&server.url()).await?;
    tx.execute("BEGIN").await?;
    let id = run_statement(&store, &mut tx, PLAIN_JSON).await?[0].0;
    tx.execute("PREPARE TRANSACTION 'one'").await?;
    execute(&server.url(), "COMMIT PREPARED 'one'").await?;
    assert_eq!(state(&store, id).await?, JobState::Ready);
    Ok(())
}

/// Valid JSON, made of the pieces that PostgreSQL and `serde_json` treat differently.
fn random_json(random: &mut fastrand::Rng, depth: usize) -> String {
    const PIECES: &str = r#"a B é 😀 ~ ~0 ~1 ~3 u0000 ud800 [ } 1e999, \\ \" \/ \n \b \u0000 \u0001
        \u001F \u007f \u0061 \u00e9 \u005c \u0022 \uffff \ud83d\uDE00"#;
    const SCALARS: &str = "null true -0 1.50 1E+2 1e308 0.1e309 0.2e309 17976931348623158e292 \
        -17976931348623159e292 1e-400 0e99999999999999 1e0000000000000001 1e99999999999999 \
        100000000000000000000000001 \"\\ud83d\" \"\\ude00\\ud83d\" \"\\ud83d\\ud83d\\ude00\"";
    let pick = |random: &mut fastrand::Rng, all: &'static str| {
        random.choice(Vec::from_iter(all.split_whitespace())).unwrap()
    };
    let string = |random: &mut fastrand::Rng| {
        format!("\"{}\"", String::from_iter((0..random.usize(..4)).map(|_| pick(random, PIECES))))
    };
    let length = random.usize(..5);
    match random.usize(if depth == 0 { 0..2 } else { 0..5 }) {
        0 => string(random),
        1 => pick(random, SCALARS).to_owned(),
        2 => {
            let items = Vec::from_iter((0..length).map(|_| random_json(random, depth - 1)));
            format!("[ {}]", items.join(" ,\n"))
        }
        _ => {
            let field = |_| format!("{} : {}", string(random), random_json(random, depth - 1));
            format!("{{{} }}", Vec::from_iter((0..length).map(field)).join(","))
        }
    }
}

#[tokio::test]
async fn random_arguments_are_judged_kept_and_digested_as_the_client_does() -> Result<()> {
    let database = Database::new().await?;
    let (store, mut connection) = (database.store().await?, database.connection().await?);
    let (mut random, mut stored) = (fastrand::Rng::with_seed(1), 0);
    let digits = ["9".repeat(308), "9".repeat(309), format!("0.{}1e400", "0".repeat(100))];
    let all = (0..400).map(|_| random_json(&mut random, 3)).chain(digits);
    for (number, args) in all.enumerate() {
        let kind = format!("kind {number}");
        let job = format!(r#"{{"kind": "{kind}", "args": {args}, "unique": {{"by_args": true}}}}"#);
        let result = run_statement(&store, &mut connection, &job).await;
        let Ok(value) = serde_json::from_str::<Value>(&args) else {
            let error = result.expect_err(&args);
            assert!(error.to_string().contains("winddown: \"args\""), "{args}: {error}");
            continue;
        };
        let mut expected = vec![(result?[0].0, None)];
        if let Some(key) = value.as_str() {
            let job =
                format!(r#"{{"kind": "{kind}", "args": {args}, "unique": {{"key": {args}}}}}"#);
            expected.push((run_statement(&store, &mut connection, &job).await?[0].0, Some(key)));
        }
        for (id, key) in expected {
            let read = "SELECT unique_key FROM winddown.jobs WHERE id = $1::uuid";
            let query = sqlx::query_scalar(read).bind(id.to_string());
            let digest: String = query.fetch_one(&mut connection).await?;
            assert_eq!(digest, UniqueKey::digest(&kind, "", key, &args)?, "{args}");
            assert_eq!(store.job(id).await?.unwrap().args, args);
        }
        stored += 1;
    }
    assert!((100..350).contains(&stored), "{stored} were stored");
    Ok(())
}
