//! A prune holds the write lock, so its work is bounded.

use anyhow::Result;

use crate::support::{Queue, join, open};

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
