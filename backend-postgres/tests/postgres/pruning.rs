//! A prune must end within its call's time, so its work is bounded.

use anyhow::Result;

use crate::support::{Database, join};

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
