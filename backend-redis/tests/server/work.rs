//! Works a store through its contract, as core would.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use winddown_core::store::{
    AdminStore, Claim, Damage, Exchange, Key, Mend, NewJob, Next, Query, QueueSetting, Settlement,
    StoredJob, TenantSetting, UniqueKey, Want, WorkerStore,
};
use winddown_core::{JobId, JobState};
use winddown_redis::RedisStore;

use crate::features::job_with;
use crate::support::{PATIENCE, join};

pub(crate) fn keyed(name: &str) -> NewJob {
    job_with(|job| job.key = Some(Key { name: name.into(), limit: 1 }))
}

pub(crate) fn of_tenant(name: &str) -> NewJob {
    job_with(|job| job.tenant = name.into())
}

pub(crate) fn for_tenant(name: &str, setting: TenantSetting) -> QueueSetting {
    QueueSetting::Tenant(name.into(), setting)
}

pub(crate) fn unique(digit: &str, window: Option<Duration>, replace: Option<Duration>) -> NewJob {
    job_with(|job| {
        job.unique = Some(UniqueKey { key: digit.repeat(32), window, replace, max_wait: None })
    })
}

pub(crate) fn ending(claim: &Claim, next: Next) -> Settlement {
    Settlement::builder().job(claim.job).token(claim.token).next(next).build()
}

pub(crate) fn finishing(claim: &Claim, state: JobState, keep: Duration) -> Settlement {
    ending(claim, Next::Finish { state, output: Some("1".into()), keep })
}

pub(crate) fn exchange(number: i64, settlements: Vec<Settlement>, limit: usize) -> Arc<Exchange> {
    let want = (limit > 0).then(|| Want::builder().queue("default").limit(limit).build());
    let exchange = Exchange::builder().number(number).settlements(settlements);
    Arc::new(exchange.wants(want.into_iter().collect()).take_suspect(true).build())
}

pub(crate) async fn claim(
    worker: &dyn WorkerStore,
    number: i64,
    limit: usize,
) -> Result<Vec<Claim>> {
    let claimed = worker.exchange(exchange(number, Vec::new(), limit)).await?.claimed;
    Ok(claimed.into_iter().map(|job| job.claim).collect())
}

/// Hands orphans back, and completes jobs until none is ready. Returns those that it claimed.
pub(crate) async fn drain(store: &RedisStore) -> Result<Vec<JobId>> {
    let (worker, mut ran, mut ended) = (join(store).await?, Vec::new(), Vec::new());
    let orphans = worker.rescue(None, 1000).await?;
    worker
        .settle(orphans.iter().map(|orphan| ending(&orphan.claim, Next::Requeue)).collect())
        .await?;
    for number in 1..100 {
        let reply = worker.exchange(exchange(number, ended, 1000)).await?;
        if reply.claimed.is_empty() && reply.next_due != Some(Duration::ZERO) {
            worker.leave(1).await?;
            return Ok(ran);
        }
        let claims = reply.claimed.iter().map(|job| &job.claim);
        ran.extend(claims.clone().map(|claim| claim.job));
        ended = claims.map(|claim| finishing(claim, JobState::Completed, PATIENCE)).collect();
    }
    bail!("the store always has more to do")
}

pub(crate) fn mend() -> Mend {
    Mend { history: "[]".into(), keep: PATIENCE }
}

pub(crate) async fn check(store: &RedisStore, mend: Option<Mend>) -> Result<Vec<Damage>> {
    let (mut found, mut from) = (Vec::new(), None);
    for _ in 0..10_000 {
        let step = store.check(from.as_deref(), mend.as_ref()).await?;
        found.extend(step.damage);
        from = step.next;
        if from.is_none() {
            return Ok(found);
        }
    }
    bail!("the check has no end")
}

/// The newest jobs in these states.
pub(crate) async fn list(store: &RedisStore, states: &[JobState]) -> Result<Vec<StoredJob>> {
    let query = Query::builder().states(states.to_vec()).limit(1000).build();
    Ok(store.list(Arc::new(query)).await?.jobs)
}
