//! The application's trigger or foreign key rejects the mend of one damaged job.

use anyhow::Result;
use winddown_core::store::{AdminStore, Mend};

use crate::support::{PATIENCE, Queue, REJECT_STATEMENT, REJECT_TRANSACTION, guard, open};

async fn the_rest_is_mended(body: &str) -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    // Three jobs were made final by hand. A later rule finds that the fourth waits for nothing.
    queue.execute(
        "INSERT INTO winddown_jobs (kind, args, state)
         VALUES ('pay', '1', 'failed'), ('pay', '2', 'failed'), ('pay', '3', 'failed'),
                ('pay', '4', 'waiting')",
    )?;
    guard(&queue, "new.args = '2'", body)?;
    let mend = Mend { history: "[]".into(), keep: PATIENCE };
    let mut step = store.check(None, Some(&mend)).await?;
    let mut found = step.damage;
    while let Some(from) = step.next {
        step = store.check(Some(&from), Some(&mend)).await?;
        found.extend(step.damage);
        assert!(found.len() <= 4, "{body}: {found:?}");
    }
    let left: Vec<_> = found.iter().filter(|damage| !damage.mended).collect();
    assert_eq!((found.len(), left.len()), (4, 1), "{body}: {found:?}");
    assert!(left[0].problem.contains("rejected"), "{body}: {left:?}");
    let damaged = "SELECT group_concat(args) FROM winddown_jobs \
                   WHERE expires_at IS NULL AND state <> 'ready'";
    assert_eq!(queue.read::<String>(damaged)?, "2", "{body}");
    Ok(())
}

#[tokio::test]
async fn a_check_goes_on_past_a_mend_that_is_rejected() -> Result<()> {
    for body in REJECT_STATEMENT {
        the_rest_is_mended(body).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_check_goes_on_past_a_mend_that_fails_its_transaction() -> Result<()> {
    for body in REJECT_TRANSACTION {
        the_rest_is_mended(body).await?;
    }
    Ok(())
}
