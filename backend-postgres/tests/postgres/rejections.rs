//! The application's own constraints and triggers on `jobs`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::Executor;
use winddown_core::store::{
    Action, AdminStore, Exchange, JobStore, NewJob, Next, Refusals, Settlement, Want, Write,
};
use winddown_core::{Client, Error, JobState, Worker};
use winddown_postgres::PostgresStore;

use crate::support::*;

/// A trigger that raises an error with this code.
pub(crate) fn trigger(event: &str, condition: &str, code: &str) -> String {
    format!(
        "CREATE FUNCTION forbid() RETURNS trigger LANGUAGE plpgsql AS \
         $$ BEGIN RAISE 'forbidden' USING ERRCODE = '{code}'; END $$; \
         CREATE TRIGGER forbid BEFORE {event} ON winddown.jobs FOR EACH ROW WHEN ({condition}) \
         EXECUTE FUNCTION forbid()"
    )
}

fn is_rejection(error: &Error) -> bool {
    matches!(error, Error::Store { rejected: true, .. })
}

fn spoil(settlement: &mut Settlement) {
    settlement.next =
        Next::Finish { state: JobState::Completed, output: Some("13".into()), keep: HOUR };
}

fn exchange(number: i64, settlements: Vec<Settlement>, ahead: usize) -> Arc<Exchange> {
    let wants = vec![Want::builder().queue("default").limit(1).ahead(ahead).build()];
    Arc::new(Exchange::builder().number(number).settlements(settlements).wants(wants).build())
}

#[tokio::test]
async fn a_rejected_exchange_changes_nothing_and_its_number_can_come_again() -> Result<()> {
    let rules = [
        "ALTER TABLE winddown.jobs ADD CONSTRAINT forbidden CHECK (output <> '13')".to_owned(),
        trigger("UPDATE", "NEW.output = '13'", "P0001"),
        trigger("UPDATE", "NEW.output = '13'", "U1234"),
    ];
    // The larger has its settlements applied apart.
    for (rule, jobs) in rules.iter().flat_map(|rule| [(rule, 5), (rule, 300)]) {
        let database = Database::new().await?;
        let store = database.store().await?;
        database.execute(rule).await?;
        store.enqueue((0..=jobs).map(|_| job()).collect()).await?;
        let worker = join(&store).await?;
        let good: Vec<_> = claim(&*worker, 1, jobs).await?.iter().map(completion).collect();
        let mut bad = good.clone();
        spoil(&mut bad[3]);

        let error = worker.exchange(exchange(2, bad, 0)).await.unwrap_err();
        assert!(is_rejection(&error) && error.to_string().contains("forbidden"), "{error}");
        assert_eq!(database.count("winddown.jobs WHERE state = 'running'").await?, jobs as i64);
        let reply = worker.exchange(exchange(2, good, 0)).await?;
        assert_eq!((reply.refusals, reply.claimed.len()), (Refusals::default(), 1));
        assert_eq!(database.count("winddown.jobs WHERE state = 'completed'").await?, jobs as i64);
    }
    Ok(())
}

#[tokio::test]
async fn a_claim_that_went_beside_rejected_settlements_is_found_again() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    database.execute(&trigger("UPDATE", "NEW.output = '13'", "P0001")).await?;
    store.enqueue((0..305).map(|_| job()).collect()).await?;
    let worker = join(&store).await?;
    let mut ends: Vec<_> = claim(&*worker, 1, 300).await?.iter().map(completion).collect();
    spoil(&mut ends[0]);
    assert!(is_rejection(&worker.exchange(exchange(2, ends.clone(), 4)).await.unwrap_err()));
    assert_eq!(worker.exchange(settling(2, Vec::new())).await?.claimed.len(), 5);
    assert_eq!(
        worker.exchange(settling(3, ends.split_off(1))).await?.refusals,
        Refusals::default()
    );
    assert_eq!(database.count("winddown.jobs WHERE state = 'completed'").await?, 299);
    Ok(())
}

#[tokio::test]
async fn settlements_that_were_saved_apart_are_not_reported_as_rejected() -> Result<()> {
    for ahead in [0, 4] {
        let database = Database::new().await?;
        let store = database.store().await?;
        store.enqueue((0..305).map(|_| job()).collect()).await?;
        let worker = join(&store).await?;
        let ends = claim(&*worker, 1, 300).await?.iter().map(completion).collect();
        database.execute(&trigger("UPDATE", "NEW.state = 'running'", "P0001")).await?;

        let reply = worker.exchange(exchange(2, ends, ahead)).await?;
        assert_eq!((reply.refusals, reply.next_due), (Refusals::default(), Some(Duration::ZERO)));
        assert_eq!(database.count("winddown.jobs WHERE state = 'completed'").await?, 300);
        assert!(is_rejection(&worker.exchange(claiming(3, 1)).await.unwrap_err()));
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_right_or_a_request_to_retry_is_no_rejection() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    database.execute(&trigger("INSERT", "true", "40001")).await?;
    let error = store.enqueue([job()].into()).await.unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }), "{error}");

    let reader = with_parameter(&database.url, "options", "-crole=pg_read_all_data");
    let store = PostgresStore::connect(&reader).await?;
    let error = store.enqueue([job()].into()).await.unwrap_err();
    assert!(matches!(error, Error::Store { rejected: false, .. }), "{error}");
    assert_eq!(check(&store, false).await?, []);
    Ok(())
}

/// Each way to reject an update that meets a condition on `NEW`. Row security needs [`as_writer`].
fn rules(condition: &str) -> [String; 5] {
    let raising = |code| trigger("UPDATE", condition, code);
    let deferred = raising("P0001")
        .replace("TRIGGER forbid BEFORE", "CONSTRAINT TRIGGER forbid AFTER")
        .replace("FOR EACH", "INITIALLY DEFERRED FOR EACH");
    let policy = format!(
        "ALTER TABLE winddown.jobs ENABLE ROW LEVEL SECURITY; \
         CREATE POLICY allow ON winddown.jobs USING (true); \
         CREATE POLICY forbid ON winddown.jobs AS RESTRICTIVE FOR UPDATE USING (true) \
         WITH CHECK (({}) IS NOT TRUE)",
        condition.replace("NEW.", "")
    );
    [raising("P0001"), raising("42501"), raising("55000"), deferred, policy]
}

const DROP_RULE: &str = "DROP TRIGGER IF EXISTS forbid ON winddown.jobs; \
                         DROP POLICY IF EXISTS forbid ON winddown.jobs";

/// A store whose role has every right that it needs, and is subject to row security.
async fn as_writer(database: &Database) -> Result<PostgresStore> {
    database.store().await?;
    database.execute("GRANT SELECT ON ALL TABLES IN SCHEMA winddown TO pg_write_all_data").await?;
    let url = with_parameter(&database.url, "options", "-crole=pg_write_all_data");
    Ok(PostgresStore::connect(&url).await?)
}

#[tokio::test]
async fn a_stored_unblock_that_is_rejected_holds_up_no_other() -> Result<()> {
    for rule in rules("NEW.key = 'bad'") {
        let database = Database::new().await?;
        let store = as_writer(&database).await?;
        let jobs = ["a", "bad", "c"].map(keyed);
        let mut open = database.begin().await?;
        write(&store, &mut open, Write::Enqueue(jobs.to_vec())).await?;
        open.execute("COMMIT").await?;
        database.execute(&rule).await?;

        let worker = join(&store).await?;
        let reply = worker.exchange(claiming(1, 3)).await.context(rule)?;
        assert_eq!(reply.claimed.len(), 2);
        assert!(reply.next_due > Some(Duration::ZERO), "the worker must not spin");
        database.execute(DROP_RULE).await?;
        assert_eq!(claim(&*worker, 2, 3).await?[0].job, jobs[1].id);
    }
    Ok(())
}

#[tokio::test]
async fn an_unblock_that_is_rejected_at_once_fails_no_call_and_is_done_later() -> Result<()> {
    for rule in rules("NEW.args = '13'") {
        let database = Database::new().await?;
        let store = as_writer(&database).await?;
        let unlucky = |job| NewJob { args: "13".into(), ..job };
        let (parent, other, cancelled) = (job(), job(), job());
        let (first, lucky) = (keyed("line"), dependant(&[other.id]));
        let held =
            [dependant(&[parent.id]), keyed("line"), dependant(&[cancelled.id])].map(unlucky);
        store.enqueue([parent, other, first].into()).await?;
        let worker = join(&store).await?;
        let ends = claim(&*worker, 1, 3).await?.iter().map(completion).collect();
        store.enqueue([cancelled.clone(), lucky.clone()].into()).await?;
        store.enqueue(held.clone().into()).await?;
        database.execute(&rule).await?;

        let cancel = Action::Cancel { keep: HOUR };
        store.change(&[cancelled.id], &[], cancel).await.context(rule.clone())?;
        let late = add(&store, unlucky(keyed("free"))).await.context(rule.clone())?;
        let reply = worker.exchange(exchange(2, ends, 0)).await.context(rule)?;
        assert_eq!((reply.refusals, reply.claimed[0].claim.job), (Refusals::default(), lucky.id));
        assert!(reply.next_due > Some(Duration::ZERO), "the worker must not spin");
        assert_eq!(database.count("winddown.jobs WHERE state = 'completed'").await?, 3);
        assert_eq!(database.count("winddown.jobs WHERE state = 'waiting'").await?, 4);
        assert_eq!(check(&store, false).await?, []);

        database.execute(DROP_RULE).await?;
        claim(&*worker, 3, 9).await?;
        for id in [held[0].id, held[1].id, late] {
            assert_eq!(state(&store, id).await?, JobState::Running);
        }
        assert_eq!(state(&store, held[2].id).await?, JobState::Cancelled);
    }
    Ok(())
}

#[tokio::test]
async fn a_mend_that_is_rejected_fails_no_check() -> Result<()> {
    for rule in rules("NEW.args = '13'") {
        let database = Database::new().await?;
        let store = as_writer(&database).await?;
        let fill = "INSERT INTO winddown.jobs (kind, args, attempts) VALUES ('k', '13', -1)";
        database.execute(&format!("{fill}; {rule}")).await?;
        let found = check(&store, true).await.context(rule)?;
        assert!(matches!(&found[..], [one] if one.problem.contains("was rejected")), "{found:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_prune_that_lacks_a_right_says_so() -> Result<()> {
    let database = Database::new().await?;
    database.store().await?;
    let set_up = "
        GRANT USAGE ON SCHEMA winddown TO pg_monitor;
        GRANT ALL ON ALL TABLES IN SCHEMA winddown TO pg_monitor;
        REVOKE DELETE ON winddown.journal FROM pg_monitor;
        INSERT INTO winddown.jobs (kind, args, state, finished_at, expires_at)
        VALUES ('k', '1', 'completed', 0, 0)";
    database.execute(set_up).await?;
    let url = with_parameter(&database.url, "options", "-crole=pg_monitor");
    let error = join(&PostgresStore::connect(&url).await?).await?.prune(1).await.unwrap_err();
    assert!(error.to_string().contains("grant the role"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_worker_fails_the_one_job_whose_end_is_rejected() -> Result<()> {
    let database = Database::new().await?;
    let client = Client::new(database.store().await?);
    let rule = "ADD CONSTRAINT unlucky CHECK (args <> '13' OR state <> 'completed')";
    database.execute(&format!("ALTER TABLE winddown.jobs {rule}")).await?;
    let add = "INSERT INTO winddown.jobs (kind, args) SELECT 'work', generate_series(1, 600)";
    database.execute(add).await?;

    let worker = Worker::builder(client).handle(|_: Work, _| async { anyhow::Ok(()) });
    let worker = worker.concurrency(300).stop_policy(patient()).build()?.start().await?;
    let ended = async || Ok(database.count("winddown.jobs WHERE finished_at > 0").await? == 600);
    until("every job to end", ended).await?;
    worker.stop().await;
    let failed = "winddown.jobs WHERE state = 'failed' AND history LIKE '%unlucky%'";
    assert_eq!(database.count(failed).await?, 1);
    let once = "winddown.jobs WHERE state = 'completed' AND attempts = 1";
    assert_eq!(database.count(once).await?, 599);
    Ok(())
}
