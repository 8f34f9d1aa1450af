//! Long arguments stay out of the rows that change.

use anyhow::Result;
use winddown_core::JobId;
use winddown_core::store::{JobStore, NewJob};

use crate::support::{Queue, claim, join, open};

fn longest_inline(queue: &Queue) -> Result<u32> {
    let read = "SELECT max(length(args)) FROM winddown_jobs";
    Ok(queue.connection()?.query_row(read, [], |row| row.get(0))?)
}

#[tokio::test]
async fn long_and_short_arguments_are_enqueued_together_and_a_repeat_changes_none() -> Result<()> {
    let queue = Queue::new().await?;
    // This would refuse a row whose `args` is not JSON.
    let index = "CREATE INDEX mine ON winddown_jobs (json_extract(args, '$.order'))";
    queue.connection()?.execute_batch(index)?;
    let store = open(&queue).await?;
    let texts = ["1".repeat(1001), "2".repeat(1000), r#""winddown_long_args""#.to_owned()];
    let mut jobs = texts.clone().map(|args| {
        NewJob::builder().id(JobId::generate()).queue("default").kind("pay").args(args).build()
    });
    store.enqueue(jobs.clone().into()).await?;
    jobs.iter_mut().for_each(|job| job.args = "3".repeat(5000));
    store.enqueue(jobs.into()).await?;

    assert_eq!(longest_inline(&queue)?, 1000);
    let claimed = join(&store).await?.exchange(claim(1)).await?.claimed;
    assert_eq!(claimed.into_iter().map(|job| job.args).collect::<Vec<_>>(), texts);
    Ok(())
}

#[tokio::test]
async fn those_of_plain_sql_leave_the_row_at_its_first_change() -> Result<()> {
    let (queue, args) = (Queue::new().await?, "1".repeat(1001));
    let enqueue = "INSERT INTO winddown_jobs (kind, args) VALUES ('pay', ?1)";
    queue.connection()?.execute(enqueue, [&args])?;
    let claimed = join(&*open(&queue).await?).await?.exchange(claim(1)).await?.claimed;
    assert_eq!(claimed[0].args, args);
    assert!(longest_inline(&queue)? < 100);
    Ok(())
}
