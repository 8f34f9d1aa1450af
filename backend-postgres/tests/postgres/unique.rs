//! Unique keys that open transactions hold.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sqlx::Executor;
use winddown_core::JobState;
use winddown_core::store::{AdminStore, Collision, Firing, JobStore, Key, NewJob, Schedule, Write};

use crate::support::*;

/// The second transaction waits for the first, which then ends with `end`.
async fn insert_twice(end: &str) -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let (one, two) = (unique(None), unique(None));
    let (mut first, mut second) = (database.begin().await?, database.begin().await?);
    assert_eq!(write(&store, &mut first, Write::Enqueue(vec![one.clone()])).await?, []);

    let end_first = async {
        let waits = async || Ok(database.sessions("wait_event_type = 'Lock'").await? == 1);
        until("the second to wait", waits).await?;
        anyhow::Ok(first.execute(sqlx::AssertSqlSafe(end)).await?)
    };
    let insert = write(&store, &mut second, Write::Enqueue(vec![two.clone()]));
    let (collisions, _) = tokio::try_join!(insert, end_first)?;
    second.execute("COMMIT").await?;

    let holder = if end == "COMMIT" {
        assert_eq!(collisions, [Collision { job: two.id, holder: one.id }]);
        one.id
    } else {
        assert_eq!(collisions, []);
        two.id
    };
    assert_eq!(database.count("winddown.jobs").await?, 1);
    assert_eq!(state(&store, holder).await?, JobState::Ready);
    assert_eq!(store.enqueue([unique(None)].into()).await?[0].holder, holder);
    Ok(())
}

#[tokio::test]
async fn the_second_transaction_stores_its_job_if_the_first_rolls_back() -> Result<()> {
    insert_twice("ROLLBACK").await
}

#[tokio::test]
async fn the_second_transaction_gets_the_firsts_job_if_that_commits() -> Result<()> {
    insert_twice("COMMIT").await
}

#[tokio::test]
async fn a_shared_call_that_meets_a_lock_is_tried_only_once() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let count = "CREATE SEQUENCE tries;
        CREATE FUNCTION try() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM nextval(''public.tries''); RETURN NULL; END';
        CREATE TRIGGER try BEFORE INSERT ON winddown.unique_keys EXECUTE FUNCTION try()";
    database.execute(count).await?;
    let mut tx = database.begin().await?;
    write(&store, &mut tx, Write::Enqueue(vec![unique(None)])).await?;
    database.execute("SELECT setval('tries', 100)").await?;
    assert!(store.enqueue_shared([job(), unique(None)].into()).await.is_err());
    assert_eq!(database.count("tries WHERE last_value = 101").await?, 1);
    Ok(())
}

#[tokio::test]
async fn ticks_with_keys_wait_only_once_for_the_lock_on_unblocks() -> Result<()> {
    let database = Database::new().await?;
    let (store, mut firings) = (database.store().await?, Vec::new());
    for name in ["a", "b", "c"] {
        let schedule =
            Schedule { name: name.into(), timing: "".into(), template: "".into(), next_at: 1 };
        store.put_schedule(&schedule).await?;
        let tick = NewJob { key: Some(Key { name: name.into(), limit: 1 }), ..job() };
        firings.push(Firing { schedule, next_at: 2, jobs: vec![tick] });
    }
    let mut busy = database.begin().await?;
    busy.execute("SET LOCAL search_path = winddown; SELECT pg_advisory_xact_lock(unblock_lock())")
        .await?;
    assert_eq!(join(&store).await?.fire(firings.into()).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_key_in_an_open_transaction_holds_up_no_call_of_a_worker() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let holder = add(&store, unique(None)).await?;
    let schedule =
        Schedule { name: "tick".into(), timing: "".into(), template: "".into(), next_at: 1 };
    store.put_schedule(&schedule).await?;
    let firing = Firing { schedule, next_at: 2, jobs: vec![unique(None)] };
    let firing: Arc<[_]> = [firing].into();
    let worker = join(&store).await?;
    let mut tx = database.begin().await?;
    assert_eq!(write(&store, &mut tx, Write::Enqueue(vec![unique(None)])).await?[0].holder, holder);

    let work = async {
        let end = finish(&claim(&*worker, 1, 1).await?[0], JobState::Completed, Duration::ZERO);
        worker.exchange(settling(2, vec![end])).await?;
        assert_eq!(worker.prune(10).await?, 0, "the key's record would be left behind");
        assert_eq!(worker.fire(Arc::clone(&firing)).await?, 0);
        anyhow::Ok(())
    };
    soon("the worker's calls", work).await??;
    assert_eq!(state(&store, holder).await?, JobState::Completed);

    tx.execute("ROLLBACK").await?;
    assert_eq!(worker.prune(10).await?, 1);
    assert_eq!(database.count("winddown.unique_keys").await?, 0);
    assert_eq!(worker.fire(firing).await?, 1, "the tick was not lost");
    Ok(())
}

#[tokio::test]
async fn a_replacement_at_the_head_of_a_line_holds_up_only_that_line() -> Result<()> {
    for end in ["COMMIT", "ROLLBACK"] {
        let database = Database::new().await?;
        let store = database.store().await?;
        let mut holder = unique(None);
        holder.key = keyed("line").key;
        add(&store, keyed("line")).await?;
        let (holder, last) = (add(&store, holder).await?, add(&store, keyed("line")).await?);
        let worker = join(&store).await?;
        let first = claim(&*worker, 1, 1).await?;
        let mut tx = database.begin().await?;
        write(&store, &mut tx, Write::Enqueue(vec![unique(Some(HOUR))])).await?;

        let exchange = worker.exchange(settling(2, vec![completion(&first[0])]));
        let reply = soon("the exchange", exchange).await??;
        assert!(reply.next_due.is_some_and(|pause| !pause.is_zero()), "{reply:?}");
        let other = soon("another key", add(&store, keyed("other"))).await??;
        assert_eq!(state(&store, other).await?, JobState::Ready);
        assert_eq!(state(&store, last).await?, JobState::Waiting);

        tx.execute(end).await?;
        assert_eq!(worker.exchange(settling(3, vec![])).await?.next_due, None);
        let expected = match end {
            "COMMIT" => (JobState::Cancelled, JobState::Ready),
            _ => (JobState::Ready, JobState::Waiting),
        };
        assert_eq!((state(&store, holder).await?, state(&store, last).await?), expected);
    }
    Ok(())
}
