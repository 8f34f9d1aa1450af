//! Removing jobs holds the write lock, so its work is bounded.

use anyhow::Result;
use winddown_core::store::{Action, AdminStore, JobStore, Parents, REMEMBERED, millis};

use crate::support::{Queue, job, join, open};

#[tokio::test]
async fn jobs_with_long_journals_are_pruned_a_few_at_a_time() -> Result<()> {
    let queue = Queue::new().await?;
    let connection = queue.connection()?;
    connection.execute_batch(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT 5)
         INSERT INTO winddown_jobs (kind, args, state, expires_at, entries)
         SELECT 'pay', '1', 'completed', 0, 10000 FROM numbers;
         WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT 10000)
         INSERT INTO winddown_journal SELECT seq, n, '{}' FROM winddown_jobs, numbers",
    )?;
    let worker = join(&*open(&queue).await?).await?;
    for (counted, left) in [(1000, 30_000), (1000, 10_000), (1, 0)] {
        assert_eq!(worker.prune(1000).await?, counted);
        let read = "SELECT count(*) FROM winddown_journal";
        assert_eq!(connection.query_row(read, [], |row| row.get::<_, u32>(0))?, left);
    }
    Ok(())
}

#[tokio::test]
async fn only_young_jobs_are_remembered_and_they_are_forgotten_a_batch_at_a_time() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let (now, span) = (store.now().await?, millis(REMEMBERED));
    queue.execute(&format!(
        "INSERT INTO winddown_jobs (kind, args, state, expires_at, created_at)
         VALUES ('pay', '1', 'completed', 0, {now}), ('pay', '1', 'completed', 0, {now} - {span});
         WITH RECURSIVE ids (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM ids LIMIT 25000)
         INSERT INTO winddown_removed SELECT randomblob(16), {now} FROM ids"
    ))?;
    let worker = join(&store).await?;
    for (counted, left) in [(2, 5001), (0, 1), (0, 1)] {
        assert_eq!(worker.prune(1000).await?, counted);
        assert_eq!(queue.read::<u32>("SELECT count(*) FROM winddown_removed")?, left);
    }
    assert_eq!(queue.read::<i64>("SELECT expires_at FROM winddown_removed")?, now + span);
    Ok(())
}

#[tokio::test]
async fn jobs_with_many_parents_are_deleted_a_few_to_a_transaction() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let parents: Vec<_> = (0..5000).map(|_| job(|_| {})).collect();
    let all = Some(Parents::builder().ids(parents.iter().map(|job| job.id).collect()).build());
    let dependants = [(); 10].map(|()| job(|job| job.parents = all.clone()));
    let ids = dependants.each_ref().map(|job| job.id);
    store.enqueue(parents.into_iter().chain(dependants).collect()).await?;

    assert_eq!(store.change(&ids, &[], Action::Delete).await?, ids);
    // Each transaction that deletes wakes the workers once.
    assert_eq!(queue.read::<u32>("SELECT wakes FROM winddown_meta")?, 3);
    assert_eq!(queue.read::<u32>("SELECT count(*) FROM winddown_dependencies")?, 0);
    Ok(())
}
