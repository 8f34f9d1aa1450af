//! Removing jobs: in bounded steps, and past those that the application keeps.

use anyhow::Result;
use sqlx::Executor;
use winddown_core::JobId;
use winddown_core::store::{Action, AdminStore, JobStore, REMEMBERED, millis};

use crate::rejections::trigger;
use crate::support::*;

#[tokio::test]
async fn jobs_with_long_journals_are_pruned_a_few_at_a_time() -> Result<()> {
    let database = Database::new().await?;
    let worker = join(&database.store().await?).await?;
    let fill = "
        INSERT INTO winddown.jobs (kind, args, state, finished_at, expires_at, entries)
        SELECT 'k', '1', 'completed', 0, 0, 10000 FROM generate_series(1, 5);
        INSERT INTO winddown.journal SELECT id, n, '{}' FROM winddown.jobs, generate_series(1, 10000) n";
    database.execute(fill).await?;
    for (counted, left) in [(1000, 30_000), (1000, 10_000), (1, 0)] {
        assert_eq!(worker.prune(1000).await?, counted);
        assert_eq!(database.count("winddown.journal").await?, left);
    }
    Ok(())
}

#[tokio::test]
async fn a_job_whose_removal_is_rejected_is_passed_over_and_left_alone() -> Result<()> {
    let reference = |when| {
        format!(
            "CREATE TABLE notes (job uuid REFERENCES winddown.jobs {when}); \
             INSERT INTO notes SELECT id FROM winddown.jobs WHERE args = '1'"
        )
    };
    let keep_silently = "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS \
                         'BEGIN RETURN NULL; END'; \
                         CREATE TRIGGER keep BEFORE DELETE ON winddown.jobs FOR EACH ROW \
                         WHEN (OLD.args = '1') EXECUTE FUNCTION keep()";
    let obstacles = [
        reference(""),
        reference("INITIALLY DEFERRED"),
        trigger("DELETE", "OLD.args = '1'", "P0001"),
        trigger("UPDATE OR DELETE", "OLD.args = '1'", "P0001"),
        trigger("UPDATE OR DELETE", "OLD.args = '1'", "42501"),
        keep_silently.to_owned(),
        "UPDATE winddown.jobs SET state = 'ready' WHERE args = '1'".to_owned(),
    ];
    // A sequence counts the tries, since no rollback undoes that.
    let fill = "
        INSERT INTO winddown.jobs (kind, args, state, finished_at, expires_at)
        SELECT 'k', n, 'completed', 0, n FROM generate_series(1, 6) AS n;
        CREATE SEQUENCE tries;
        CREATE FUNCTION tried() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN PERFORM nextval('public.tries'); RETURN OLD; END $$;
        CREATE TRIGGER a BEFORE DELETE ON winddown.jobs FOR EACH ROW EXECUTE FUNCTION tried()";
    for obstacle in obstacles {
        let database = Database::new().await?;
        let worker = join(&database.store().await?).await?;
        database.execute(&format!("{fill}; {obstacle}")).await?;
        assert_eq!([worker.prune(3).await?, worker.prune(3).await?], [3, 3], "{obstacle}");
        assert_eq!(database.count("winddown.jobs").await?, 1, "{obstacle}");

        database.execute("ALTER SEQUENCE tries RESTART").await?;
        assert_eq!(worker.prune(3).await?, 0, "{obstacle}");
        assert_eq!(database.count("tries WHERE is_called").await?, 0, "{obstacle}");
    }
    Ok(())
}

#[tokio::test]
async fn only_young_jobs_are_remembered_and_they_are_forgotten_in_batches() -> Result<()> {
    let database = Database::new().await?;
    let worker = join(&database.store().await?).await?;
    let remembered = millis(REMEMBERED);
    let fill = format!(
        "INSERT INTO winddown.jobs (kind, args, state, created_at, finished_at, expires_at)
         SELECT 'k', '1', 'completed', winddown.now_ms() - age, 0, 0
         FROM unnest(ARRAY[{remembered} - 100000, {remembered}]) AS age;
         INSERT INTO winddown.removed SELECT gen_random_uuid(), 0 FROM generate_series(1, 30000)"
    );
    database.execute(&fill).await?;
    for (counted, left) in [(2, 10_001), (0, 1), (0, 1)] {
        assert_eq!(worker.prune(1000).await?, counted);
        assert_eq!(database.count("winddown.removed").await?, left);
    }
    let in_time = "winddown.removed WHERE expires_at <= winddown.now_ms() + 100000";
    assert_eq!(database.count(in_time).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_repeat_that_waited_for_the_prune_of_its_job_stores_nothing() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let jobs: Vec<_> = (0..150).map(|_| job()).map(crate::arguments::long).collect();
    store.enqueue(jobs.as_slice().into()).await?;
    let end = "UPDATE winddown.jobs SET state = 'completed', finished_at = 0, expires_at = 0";
    database.execute(end).await?;
    let mut prune = database.begin().await?;
    prune.execute("SELECT winddown.prune_jobs(1000, '{}')").await?;

    let commit = async {
        let waits = async || Ok(database.sessions("wait_event_type = 'Lock'").await? == 2);
        until("the repeats to wait", waits).await?;
        anyhow::Ok(prune.execute("COMMIT").await?)
    };
    let repeat = async |jobs: &[_]| anyhow::Ok(store.enqueue(jobs.into()).await?);
    tokio::try_join!(repeat(&jobs[..1]), repeat(&jobs[1..]), commit)?;
    assert_eq!(database.count("winddown.jobs").await?, 0);
    assert_eq!(database.count("winddown.long_args").await?, 0);
    Ok(())
}

#[tokio::test]
async fn jobs_with_very_many_parents_are_deleted_a_few_in_each_commit() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let ids: Vec<_> = (0..5).map(|_| JobId::generate()).collect();
    let listed = ids.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let fill = format!(
        "INSERT INTO winddown.jobs (id, kind, args, state, finished_at, expires_at, parents)
         SELECT unnest('{{{listed}}}'::uuid[]), 'k', '1', 'failed', 0, 1e15,
             ARRAY(SELECT gen_random_uuid() FROM generate_series(1, 10000));
         INSERT INTO winddown.pins SELECT unnest(parents), id, false, true FROM winddown.jobs"
    );
    database.execute(&fill).await?;
    assert_eq!(store.change(&ids, &[], Action::Delete).await?, ids);
    assert_eq!(database.count("winddown.pins").await?, 0);
    let commits = "(SELECT DISTINCT xmin::text FROM winddown.removed) AS commits";
    assert_eq!(database.count(commits).await?, 3);
    Ok(())
}

#[tokio::test]
async fn a_pinned_parent_that_may_not_be_updated_stops_no_prune() -> Result<()> {
    let reject = trigger("UPDATE", "OLD.state = 'completed'", "P0001");
    let keep_silently = reject.replace("RAISE 'forbidden' USING ERRCODE = 'P0001'", "RETURN NULL");
    let fill = "
        INSERT INTO winddown.jobs (kind, args, state, finished_at, expires_at)
        SELECT 'k', n, 'completed', 0, n FROM generate_series(1, 4) AS n;
        INSERT INTO winddown.pins SELECT id, gen_random_uuid() FROM winddown.jobs WHERE args = '1'";
    for obstacle in [reject, keep_silently] {
        let database = Database::new().await?;
        let worker = join(&database.store().await?).await?;
        database.execute(&format!("{fill}; {obstacle}")).await?;
        for counted in [2, 2, 0] {
            assert_eq!(worker.prune(2).await?, counted, "{obstacle}");
        }
        assert_eq!(database.count("winddown.jobs").await?, 1, "{obstacle}");
    }
    Ok(())
}

#[tokio::test]
async fn a_prune_that_a_lock_keeps_from_doing_anything_does_not_ask_for_another() -> Result<()> {
    let database = Database::new().await?;
    let worker = join(&database.store().await?).await?;
    let fill = "
        INSERT INTO winddown.jobs (kind, args, state, finished_at, expires_at, entries, unique_key)
        VALUES ('k', '1', 'completed', 0, 1, 20000, 'u'), ('k', '2', 'completed', 0, 2, NULL, NULL);
        INSERT INTO winddown.unique_keys SELECT 'u', id FROM winddown.jobs WHERE args = '1'";
    database.execute(fill).await?;
    let mut open = database.begin().await?;
    open.execute("SELECT FROM winddown.unique_keys FOR UPDATE").await?;
    assert_eq!(worker.prune(1000).await?, 0);
    open.execute("COMMIT").await?;
    assert_eq!([worker.prune(1000).await?, worker.prune(1000).await?], [1000, 1]);
    Ok(())
}
