//! Long arguments are written once, however often their job changes.

use anyhow::Result;
use sqlx::PgConnection;
use winddown_core::JobId;
use winddown_core::store::{Action, AdminStore, Due, JobStore, NewJob};

use crate::support::*;

fn long_args(id: JobId) -> String {
    format!("\"{}\"", id.to_string().repeat(14))
}

pub(crate) fn long(mut job: NewJob) -> NewJob {
    job.args = long_args(job.id);
    job
}

/// The transactions that last wrote the rows of `long_args`.
async fn writers(connection: &mut PgConnection) -> Result<Vec<String>> {
    let sql = "SELECT xmin::text FROM winddown.long_args ORDER BY job";
    Ok(sqlx::query_scalar(sql).fetch_all(connection).await?)
}

#[tokio::test]
async fn a_run_does_not_rewrite_them_however_the_job_was_enqueued() -> Result<()> {
    let database = Database::new().await?;
    let (store, mut connection) = (database.store().await?, database.connection().await?);
    // This would refuse a row whose `args` is not JSON.
    database.execute("CREATE INDEX ON winddown.jobs ((args::jsonb ->> 'account'))").await?;
    let bulk = (0..150).map(|_| long(job())).collect();
    for batch in [vec![long(job())], bulk, vec![long(keyed("line"))]] {
        // The repeat must change nothing.
        store.enqueue(batch.as_slice().into()).await?;
        store.enqueue(batch.into()).await?;
    }
    let before = writers(&mut connection).await?;
    assert_eq!(before.len(), 152);

    let worker = join(&store).await?;
    let claimed = worker.exchange(claiming(1, 200)).await?.claimed;
    assert_eq!(claimed.len(), 152);
    assert!(claimed.iter().all(|job| job.args == long_args(job.claim.job)));
    assert_eq!(worker.exchange(claiming(1, 200)).await?.claimed, claimed);
    let ends = claimed.iter().map(|job| completion(&job.claim)).collect();
    worker.exchange(settling(2, ends)).await?;
    assert_eq!(writers(&mut connection).await?, before);
    assert_eq!(
        database.count("winddown.jobs WHERE state = 'completed' AND args = 'null'").await?,
        152
    );
    Ok(())
}

#[tokio::test]
async fn those_of_a_plain_insert_leave_the_row_at_its_first_change() -> Result<()> {
    let database = Database::new().await?;
    let (store, mut connection) = (database.store().await?, database.connection().await?);
    let insert = "INSERT INTO winddown.jobs (id, kind, args) VALUES ($1::uuid, 'work', $2) \
                  ON CONFLICT (id) DO NOTHING RETURNING id::text";
    let mut insert = async |id: JobId| {
        let query = sqlx::query_scalar::<_, String>(insert).bind(id.to_string());
        query.bind(long_args(id)).fetch_optional(&mut connection).await
    };
    let ids = [JobId::generate(), JobId::generate()];
    for id in ids {
        assert_eq!(insert(id).await?, Some(id.to_string()));
        assert_eq!(store.job(id).await?.unwrap().args, long_args(id));
    }
    store.change(&ids[..1], &[], Action::Reschedule(Due::At(0))).await?;

    let claimed = join(&store).await?.exchange(claiming(1, 2)).await?.claimed;
    assert_eq!(Vec::from_iter(claimed.into_iter().map(|job| job.args)), ids.map(long_args));
    assert_eq!(insert(ids[1]).await?, None);
    assert_eq!(database.count("winddown.jobs WHERE args = 'null'").await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_row_that_has_lost_them_holds_up_no_other_job() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let damaged = add(&store, long(job())).await?;
    database.execute("DELETE FROM winddown.long_args").await?;
    let whole = add(&store, long(job())).await?;

    let claimed = join(&store).await?.exchange(claiming(1, 2)).await?.claimed;
    assert_eq!(Vec::from_iter(claimed.iter().map(|job| &job.args)), ["", &long_args(whole)]);
    assert_eq!(Vec::from_iter(claimed.iter().map(|job| job.damage.is_some())), [true, false]);
    let read = store.job(damaged).await?.unwrap();
    assert_eq!((read.args.as_str(), &read.damage), ("", &claimed[0].damage));
    Ok(())
}
