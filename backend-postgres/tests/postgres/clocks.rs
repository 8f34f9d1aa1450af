//! A clock that was set back, which leaves the stored times in the future.

use std::time::Duration;

use anyhow::Result;
use winddown_core::store::{AdminStore, Due, Expired, JobStore, QueueSetting, TenantSetting};
use winddown_core::{JobState, Rate};

use crate::support::*;

const WEEK: i64 = 7 * 24 * 3_600_000;

#[tokio::test]
async fn a_dead_workers_lease_runs_out_from_now() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let dead = store.join(worker_info(Duration::from_millis(200))).await?;
    enqueue(&store).await?;
    claim(&*dead, 1, 1).await?;
    database
        .execute(&format!("UPDATE winddown.workers SET expires_at = expires_at + {WEEK}"))
        .await?;
    assert!(store.workers().await?[0].renewed_at <= store.now().await?);

    let rescuer = join(&store).await?;
    let rescued = async || {
        let expired = Expired::before(store.now().await?);
        Ok(rescuer.rescue(Some(expired), 10).await?.len() == 1)
    };
    until("the rescue", rescued).await
}

#[tokio::test]
async fn a_heartbeat_brings_its_lease_back() -> Result<()> {
    let database = Database::new().await?;
    let worker = join(&database.store().await?).await?;
    database
        .execute(&format!("UPDATE winddown.workers SET expires_at = expires_at + {WEEK}"))
        .await?;
    assert!(worker.heartbeat(0).await?.live);
    let renewed_by_now = "winddown.workers WHERE expires_at - lease <= winddown.now_ms()";
    assert_eq!(database.count(renewed_by_now).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_rates_claims_count_for_one_more_period() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    store.configure("default", QueueSetting::Rate(Some(Rate::new(2, HOUR)))).await?;
    store.enqueue((0..5).map(|_| job()).collect()).await?;
    let worker = join(&store).await?;
    assert_eq!(claim(&*worker, 1, 1).await?.len() + claim(&*worker, 2, 5).await?.len(), 2);
    let shift = |by| format!("UPDATE winddown.recent_claims SET expires_at = expires_at + {by}");
    database.execute(&shift(WEEK)).await?;

    let reply = worker.exchange(claiming(3, 5)).await?;
    assert!(reply.claimed.is_empty() && reply.next_due.is_some_and(|due| due <= HOUR), "{reply:?}");
    database.execute(&shift(-3_600_000)).await?;
    assert_eq!(claim(&*worker, 4, 5).await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_tenant_that_its_rate_closed_opens_after_one_more_period() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    set_for(&store, "a", TenantSetting::Rate(Some(Rate::new(2, HOUR)))).await?;
    store.enqueue(of_tenant("a", 5).into()).await?;
    let worker = join(&store).await?;
    assert_eq!(claim(&*worker, 1, 5).await?.len(), 2);
    let shift = |by: i64| {
        format!(
            "UPDATE winddown.recent_claims SET expires_at = expires_at + {by}; \
             UPDATE winddown.lanes SET opens_at = opens_at + {by}"
        )
    };
    database.execute(&shift(WEEK)).await?;

    let reply = worker.exchange(claiming(2, 5)).await?;
    assert!(reply.claimed.is_empty() && reply.next_due.is_some_and(|due| due <= HOUR), "{reply:?}");
    database.execute(&shift(-3_600_100)).await?;
    assert_eq!(claim(&*worker, 3, 5).await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_job_that_was_due_is_ready_when_it_is_unblocked() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let first = add(&store, keyed("line")).await?;
    let mut delayed = dependant(&[first]);
    delayed.due = Due::After(HOUR);
    let waiting = [keyed("line"), dependant(&[first]), delayed];
    store.enqueue(waiting.as_slice().into()).await?;
    let worker = join(&store).await?;
    let held = claim(&*worker, 1, 1).await?;
    let shift = format!("SET created_at = created_at + {WEEK}, due_at = due_at + {WEEK}");
    database.execute(&format!("UPDATE winddown.jobs {shift}")).await?;

    worker.exchange(settling(2, vec![completion(&held[0])])).await?;
    assert_eq!(claim(&*worker, 3, 5).await?.len(), 2);
    assert_eq!(state(&store, waiting[2].id).await?, JobState::Scheduled);
    Ok(())
}
