//! Lanes, where plain SQL and the order of writes could upset them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use winddown_core::store::{
    Action, AdminStore, Due, Exchange, JobStore, NewJob, QueueSetting, Reply, TenantSetting,
    UniqueKey, Want,
};
use winddown_core::{JobId, Rate};

use crate::support::{PATIENCE, Queue, claim, claims, complete, job, join, open};

const LANES: &str = "SELECT count(*) FROM winddown_lanes";

fn jobs(tenants: &[&str], each: usize) -> Arc<[NewJob]> {
    tenants.repeat(each).into_iter().map(|name| job(|job| job.tenant = name.into())).collect()
}

fn one_job_each(tenants: usize) -> Arc<[NewJob]> {
    (0..tenants).map(|number| job(|job| job.tenant = number.to_string())).collect()
}

fn tenants(reply: Reply) -> Vec<String> {
    reply.claimed.into_iter().map(|job| job.tenant).collect()
}

#[tokio::test]
async fn a_plain_insert_may_name_a_tenant() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    store.enqueue(jobs(&["busy"], 20)).await?;
    queue.execute(
        "INSERT INTO winddown_jobs (kind, args, tenant)
         VALUES ('pay', '1', 'new'), ('pay', '2', ''), ('pay', '3', NULL)",
    )?;
    let claimed = tenants(join(&store).await?.exchange(claim(1)).await?);
    assert_eq!(claimed[..6], ["busy", "new", "", "busy", "", "busy"]);
    Ok(())
}

#[tokio::test]
async fn a_plain_insert_with_an_empty_tenant_runs_after_a_reschedule_or_a_retry() -> Result<()> {
    let cancel = Action::Cancel { keep: PATIENCE };
    for actions in [vec![Action::Reschedule(Due::At(0))], vec![cancel, Action::Retry]] {
        let (queue, id) = (Queue::new().await?, JobId::from_bytes([0; 16]));
        let store = open(&queue).await?;
        queue.execute(
            "INSERT INTO winddown_jobs (id, kind, args, tenant, due_at)
             VALUES (zeroblob(16), 'pay', '1', '', 1 << 45)",
        )?;
        for action in actions {
            assert_eq!(store.change(&[id], &[], action).await?, [id]);
        }
        assert_eq!(tenants(join(&store).await?.exchange(claim(1)).await?), [""]);
    }
    Ok(())
}

#[tokio::test]
async fn jobs_with_no_tenant_and_repeated_enqueues_make_no_lane() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let (worker, own) = (join(&store).await?, jobs(&["a"], 1));
    store.enqueue(Arc::clone(&own)).await?;
    let held = claims(worker.exchange(claim(1)).await?);
    store.enqueue(own).await?;
    store.enqueue(jobs(&[""], 20)).await?;
    assert_eq!(worker.exchange(complete(2, &held)).await?.claimed.len(), 10);
    assert_eq!(queue.read::<u32>(LANES)?, 0);
    Ok(())
}

#[tokio::test]
async fn a_job_that_replaces_another_keeps_its_tenants_turn() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let unique = Some(UniqueKey::builder().key("u").replace(Duration::ZERO).build());
    let debounced = || job(|job| (job.tenant, job.unique) = ("a".into(), unique.clone()));
    store.enqueue([debounced()].into()).await?;
    store.enqueue(jobs(&["b"], 1)).await?;
    store.enqueue([debounced()].into()).await?;
    assert_eq!(tenants(join(&store).await?.exchange(claim(1)).await?), ["a", "b"]);
    Ok(())
}

#[tokio::test]
async fn turns_start_again_before_they_overflow() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    store.enqueue(jobs(&["a", "b"], 20)).await?;
    queue.execute(
        "UPDATE winddown_turns SET present = 1 << 62;
         UPDATE winddown_lanes SET turn = turn + (1 << 62)",
    )?;
    let worker = join(&store).await?;
    for number in [1, 2] {
        assert_eq!(tenants(worker.exchange(claim(number)).await?), ["a", "b"].repeat(5));
    }
    assert!(queue.read::<i64>("SELECT max(turn) FROM winddown_lanes")? < 1 << 30);
    Ok(())
}

#[tokio::test]
async fn a_damaged_lane_or_setting_holds_up_no_other_tenant() -> Result<()> {
    let lane = |change| format!("UPDATE winddown_lanes SET {change} WHERE tenant = 'a'");
    let setting = |columns, values| {
        format!(
            "INSERT INTO winddown_queue_settings (name, {columns})
             VALUES ('default' || char(10) || 'a', {values})"
        )
    };
    for harm in [
        lane("tenant = CAST(x'ff' AS TEXT)"),
        lane("turn = 1 << 63"),
        lane("turn = ~(1 << 63)"),
        lane("priority = ~(1 << 63)"),
        lane("opens_at = 1 << 63"),
        setting("weight", "0"),
        setting("concurrency", "-1"),
        setting("rate_jobs, rate_period, claims", "1, 1 << 63, ~(1 << 63)"),
        "DELETE FROM winddown_jobs WHERE tenant = 'a'".into(),
        "DELETE FROM winddown_turns".into(),
    ] {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        store.enqueue(jobs(&["a", "b"], 20)).await?;
        queue.execute(&harm)?;
        let claimed = tenants(join(&store).await?.exchange(claim(1)).await?);
        assert!(claimed.iter().filter(|name| *name == "b").count() >= 4, "{harm}: {claimed:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_setting_that_changes_nothing_opens_no_lane() -> Result<()> {
    let rate = Some(Rate::new(1, Duration::from_secs(3600)));
    for setting in [
        QueueSetting::TenantConcurrency(Some(1)),
        QueueSetting::TenantRate(rate),
        QueueSetting::Tenant("a".into(), TenantSetting::Concurrency(Some(1))),
        QueueSetting::Tenant("a".into(), TenantSetting::Rate(rate)),
    ] {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        store.configure("default", setting.clone()).await?;
        store.enqueue(jobs(&["a"], 2)).await?;
        assert_eq!(tenants(join(&store).await?.exchange(claim(1)).await?), ["a"]);
        store.configure("default", setting.clone()).await?;
        assert_eq!(queue.read::<u32>(&format!("{LANES} WHERE opens_at"))?, 1, "{setting:?}");
    }
    Ok(())
}

/// They are more than one transaction looks after.
#[tokio::test]
async fn a_new_default_rate_reaches_the_claims_of_all_tenants() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let set = |rate| store.configure("default", QueueSetting::TenantRate(rate));
    set(Some(Rate::new(1, Duration::from_secs(3600)))).await?;
    store.enqueue(one_job_each(1100)).await?;
    let wants = vec![Want::builder().queue("default").limit(1000).build()];
    let worker = join(&store).await?;
    for number in [1, 2] {
        worker
            .exchange(Exchange::builder().number(number).wants(wants.clone()).build().into())
            .await?;
    }
    set(Some(Rate::new(1, Duration::from_secs(60)))).await?;
    let soon = store.now().await? + 61_000;
    let count = format!("SELECT sum(claims) FROM winddown_recent_claims WHERE expires_at < {soon}");
    assert_eq!(queue.read::<u32>(&count)?, 1100);
    set(None).await?;
    assert_eq!(queue.read::<u32>("SELECT count(*) FROM winddown_queue_settings")?, 0);
    Ok(())
}

#[tokio::test]
async fn a_repeated_exchange_says_that_tenants_are_left_to_close() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    store.enqueue(one_job_each(1100)).await?;
    queue.execute(
        "INSERT INTO winddown_queue_settings (name, paused)
         SELECT queue || char(10) || tenant, true FROM winddown_lanes",
    )?;
    let worker = join(&store).await?;
    for (number, next_due) in [(1, Some(Duration::ZERO)), (2, None)] {
        for _ in 0..2 {
            assert_eq!(worker.exchange(claim(number)).await?.next_due, next_due);
        }
    }
    Ok(())
}
