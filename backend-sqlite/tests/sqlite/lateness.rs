//! Cancelling late jobs, beside the application's locks and triggers.

use anyhow::Result;
use winddown_core::store::{Due, JobStore};

use crate::support::{
    PATIENCE, Queue, REJECT_STATEMENT, REJECT_TRANSACTION, guard, job, join, open,
};

#[tokio::test]
async fn with_no_late_job_it_needs_no_write_lock() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    store.enqueue([job(|job| job.start_by = Some(Due::After(60 * PATIENCE)))].into()).await?;
    let (worker, blocker) = (join(&store).await?, queue.connection()?);
    blocker.execute_batch("BEGIN IMMEDIATE")?;
    assert_eq!((worker.cancel_late(PATIENCE, 10).await?, worker.prune(10).await?), (0, 0));
    Ok(())
}

#[tokio::test]
async fn jobs_whose_cancel_is_rejected_keep_it_from_no_other() -> Result<()> {
    for body in REJECT_STATEMENT.into_iter().chain(REJECT_TRANSACTION) {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        let late = |time| job(|job| job.start_by = Some(Due::At(time)));
        store.enqueue((0..60).map(late).collect()).await?;
        // They are more than one call tries.
        guard(&queue, "new.start_by < 50 OR new.start_by = 55", body)?;
        let worker = join(&store).await?;
        let twice = async || {
            let first = worker.cancel_late(PATIENCE, 100).await?;
            anyhow::Ok(first + worker.cancel_late(PATIENCE, 100).await?)
        };
        assert_eq!(twice().await?, 9, "{body}");
        queue.execute("DROP TRIGGER guard")?;
        assert_eq!(twice().await?, 51, "{body}");
    }
    Ok(())
}
