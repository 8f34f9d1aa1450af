//! A clock that is set back, which leaves stored times in the future.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use redis::cmd;
use winddown_core::store::{
    Action, AdminStore, Due, Expired, JobStore, Key, QueueSetting, TenantSetting, WorkerInfo,
    millis,
};
use winddown_core::{JobId, JobState, Rate, WorkerId};
use winddown_redis::RedisStore;
use winddown_testkit::servers::Redis;

use crate::features::job_with;
use crate::support::{PATIENCE, ask, connection, enqueue, join, state, until};
use crate::work::{claim, drain, for_tenant, keyed, mend, of_tenant};

const WEEK: i64 = 7 * 24 * 3_600_000;

fn move_scores_on(redis: &Redis, name: &str) -> Result<()> {
    let key = format!("{{winddown}}:{name}");
    let members: Vec<Vec<u8>> = cmd("ZRANGE").arg((&key, 0, -1)).query(&mut connection(redis)?)?;
    assert!(!members.is_empty(), "there is no {key}");
    for member in members {
        cmd("ZINCRBY").arg((&key, WEEK, member)).exec(&mut connection(redis)?)?;
    }
    Ok(())
}

/// Moves the times at which a job was stored and is due.
fn move_job_on(redis: &Redis, id: JobId, time: i64) -> Result<()> {
    let (field, mut connection) = (("{winddown}:jobs", &id.as_bytes()[..]), connection(redis)?);
    let mut record: Vec<u8> = cmd("HGET").arg(field).query(&mut connection)?;
    for at in [2, 31] {
        record[at..at + 6].copy_from_slice(&time.to_be_bytes()[2..]);
    }
    Ok(cmd("HSET").arg(field).arg(record).exec(&mut connection)?)
}

#[tokio::test]
async fn a_renewal_in_the_future_counts_as_made_now() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    // More than the script reads at a time.
    for _ in 0..25 {
        enqueue(&store).await?;
        claim(&*join(&store).await?, 1, 1).await?;
    }
    move_scores_on(&redis, "leases")?;
    let (rescuer, workers) = (join(&store).await?, store.workers().await?);
    let before = store.now().await?;
    assert!(workers.iter().all(|worker| worker.renewed_at <= before));
    assert_eq!(rescuer.rescue(Some(Expired::before(before)), 100).await?, []);
    let a_lease_later = Expired::before(store.now().await? + millis(PATIENCE) + 1);
    assert_eq!(rescuer.rescue(Some(a_lease_later), 100).await?.len(), 25);
    Ok(())
}

#[tokio::test]
async fn a_rates_claim_in_the_future_counts_as_made_now() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    store
        .configure("default", QueueSetting::Rate(Some(Rate::new(1, Duration::from_millis(50)))))
        .await?;
    let (_, second) = (enqueue(&store).await?, enqueue(&store).await?);
    let worker = join(&store).await?;
    claim(&*worker, 1, 1).await?;
    move_scores_on(&redis, "claims:default")?;
    assert_eq!(claim(&*worker, 2, 1).await?, []);
    until("the rate lets it go", async || Ok(drain(&store).await? == [second])).await
}

#[tokio::test]
async fn a_tenant_that_is_closed_until_far_in_the_future_opens() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let rate = TenantSetting::Rate(Some(Rate::new(1, Duration::from_millis(50))));
    store.configure("default", for_tenant("a", rate)).await?;
    let jobs = [of_tenant("a"), of_tenant("a")];
    let second = jobs[1].id;
    store.enqueue(jobs.into()).await?;
    assert_eq!(claim(&*join(&store).await?, 1, 2).await?.len(), 1);
    for name in ["claims:default\ta", "openings:default"] {
        move_scores_on(&redis, name)?;
    }
    until("the rate lets it go", async || Ok(drain(&store).await? == [second])).await
}

#[tokio::test]
async fn a_job_that_was_due_when_it_was_stored_is_ready_when_it_is_unblocked() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let jobs = [keyed("k"), keyed("k"), keyed("k")];
    let [first, second, put_off] = jobs.each_ref().map(|job| job.id);
    store.enqueue(jobs.into()).await?;
    for id in [second, put_off] {
        move_job_on(&redis, id, store.now().await? + WEEK)?;
    }
    store.change(&[put_off], &[], Action::Reschedule(Due::After(10 * PATIENCE))).await?;
    assert_eq!(drain(&store).await?, [first, second]);
    assert_eq!(state(&store, put_off).await?, Some(JobState::Scheduled));
    Ok(())
}

#[tokio::test]
async fn a_renewal_in_the_future_is_found_among_longer_leases() -> Result<()> {
    // Fewer and more than the script reads at a time.
    for others in [20, 150] {
        let redis = Redis::start(&[])?;
        let store = RedisStore::connect(&redis.url()).await?;
        enqueue(&store).await?;
        claim(&*join(&store).await?, 1, 1).await?;
        move_scores_on(&redis, "leases")?;
        for _ in 0..others {
            let info = WorkerInfo::builder().id(WorkerId::generate()).name("test");
            let info = info.lease(Duration::from_millis(2 * WEEK.unsigned_abs()));
            store.join(info.queues(Vec::new()).kinds(Vec::new()).build().into()).await?;
        }
        let rescuer = join(&store).await?;
        assert_eq!(rescuer.rescue(None, 100).await?, []);
        let a_lease_later = Expired::before(store.now().await? + millis(PATIENCE) + 1);
        assert_eq!(rescuer.rescue(Some(a_lease_later), 100).await?.len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_check_does_not_judge_a_count_that_moved_at_an_earlier_time() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    // More than one step counts.
    let key = Key { name: "k".into(), limit: 5000 };
    let jobs: Arc<[_]> = (0..5000).map(|_| job_with(|job| job.key = Some(key.clone()))).collect();
    store.enqueue(jobs.clone()).await?;
    let (mut from, mut found) = (None, Vec::new());
    for (time, job) in (1..5000).rev().zip(&*jobs) {
        let step = store.check(from.as_deref(), Some(&mend())).await?;
        found.extend(step.damage);
        from = step.next;
        if from.is_none() {
            break;
        }
        store.change(&[job.id], &[], Action::Cancel { keep: PATIENCE }).await?;
        for name in ["{winddown}:counts", "{winddown}:slots"] {
            let values: BTreeMap<String, String> = ask(&redis, &format!("HGETALL {name}"))?;
            for (field, value) in values {
                let earlier = format!("{} {time}", value.split(' ').next().unwrap_or(""));
                cmd("HSET").arg((name, field, earlier)).exec(&mut connection(&redis)?)?;
            }
        }
    }
    assert_eq!((from, found), (None, Vec::new()));
    Ok(())
}
