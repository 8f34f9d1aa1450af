//! Late jobs that cannot be cancelled just now.

use anyhow::Result;
use sqlx::{AssertSqlSafe, Executor};
use winddown_core::JobState;
use winddown_core::store::{Due, JobStore, NewJob};

use crate::support::*;

#[tokio::test]
async fn one_that_is_locked_or_rejected_keeps_no_other_from_ending() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let jobs = [1, 2, 3, 4, 5].map(|time| NewJob { start_by: Some(Due::At(time)), ..job() });
    store.enqueue(jobs.as_slice().into()).await?;
    let [locked, rejected, kept, first, second] = jobs.map(|job| job.id);
    let rules = format!(
        "ALTER TABLE winddown.jobs ADD CHECK (id <> '{rejected}' OR state = 'ready');
         CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER keep BEFORE UPDATE ON winddown.jobs FOR EACH ROW WHEN (old.id = '{kept}')
         EXECUTE FUNCTION keep()"
    );
    database.execute(&rules).await?;
    let mut open = database.begin().await?;
    let lock = format!("SELECT FROM winddown.jobs WHERE id = '{locked}' FOR UPDATE");
    open.execute(AssertSqlSafe(lock)).await?;

    let worker = join(&store).await?;
    for id in [first, second] {
        assert_eq!(state(&store, id).await?, JobState::Ready);
        assert_eq!(soon("the call", worker.cancel_late(HOUR, 1)).await??, 1);
        assert_eq!(state(&store, id).await?, JobState::Cancelled);
    }
    assert_eq!(worker.cancel_late(HOUR, 9).await?, 0);
    open.execute("COMMIT").await?;
    assert_eq!(worker.cancel_late(HOUR, 9).await?, 1);
    Ok(())
}
