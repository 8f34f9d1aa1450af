//! What the soak does with the store before the faults begin, and what it reads of it during them
//! and once they are over.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};
use winddown_core::{Client, Filter, JobId, JobOptions, JobRecord, JobState, Rate};

use super::clock::{Clock, Time, now};
use super::evidence::{Evidence, Stored};
use super::mix;
use super::plan::{
    BULKY, CAP, CAPPED, INTERVAL, KEYS, LIMITED, PACE, PACED, SCHEDULE, UNIQUE_KEYS, limit,
};
use super::records::{Setup, Task, Uses};
use super::tenant::{DEFAULT_CAP, DEFAULT_PACE, Pace, Tenant};

/// Once healthy workers have finished no job for this long, what is left counts as lost.
const STUCK: Duration = Duration::from_secs(45);

/// Sets the limits and the schedule, and returns its first tick. No worker may be running yet.
pub(super) async fn prepare(client: &Client, clock: Clock) -> Result<Time> {
    client.limit_concurrency(CAPPED, Some(CAP)).await?;
    let rate = |(jobs, period): Pace| Rate::new(jobs, period);
    client.limit_rate(PACED, Some(rate(PACE))).await?;
    client.limit_tenant_concurrency(LIMITED, Some(DEFAULT_CAP)).await?;
    client.limit_tenant_rate(LIMITED, Some(rate(DEFAULT_PACE))).await?;
    for tenant in Tenant::ALL {
        let name = tenant.name();
        let own = steer(client, tenant, &name);
        own.set_weight(tenant.weight()).await?;
        own.limit_concurrency(tenant.own_cap()).await?;
        own.limit_rate(tenant.own_pace().map(rate)).await?;
    }
    mix::schedule(client, Setup::usual().catch_up).await?;
    next_tick(client, clock).await
}

/// `name` is the tenant's own.
pub(super) fn steer<'a>(
    client: &'a Client,
    tenant: Tenant,
    name: &'a Option<String>,
) -> winddown_core::Tenant<'a> {
    match name {
        Some(name) => client.tenant(tenant.queue(), name),
        None => client.no_tenant(tenant.queue()),
    }
}

/// Removes the schedule, once it has had the time to enqueue every tick before the time returned.
pub(super) async fn unschedule(client: &Client, clock: Clock) -> Result<Time> {
    let (began, end) = (Instant::now(), now());
    while next_tick(client, clock).await? < end && began.elapsed() < STUCK {
        sleep(INTERVAL).await;
    }
    client.unschedule(SCHEDULE).await?;
    Ok(end)
}

pub(super) async fn next_tick(client: &Client, clock: Clock) -> Result<Time> {
    let schedules = client.schedules().await?;
    let tick = schedules.first().and_then(|schedule| schedule.next_tick());
    Ok(clock.at(tick.context("the schedule has gone")?))
}

/// The jobs from bursts of large ones that the store has running in a process.
pub(super) async fn large_jobs_of(client: &Client, pid: u32) -> Result<Vec<JobId>> {
    let running =
        client.list(Filter::new().queue(BULKY).state(JobState::Running).limit(1000)).await?;
    let (workers, ending) = (client.workers().await?, format!(":{pid}"));
    let own =
        |id| workers.iter().any(|worker| worker.id() == id && worker.name().ends_with(&ending));
    let held = running.items().iter().filter(|job| job.worker().is_some_and(own));
    Ok(held.map(JobRecord::id).collect())
}

/// Waits for as long as jobs are being finished, since a busy machine may have left a backlog.
pub(super) async fn drain(client: &Client) -> Result<()> {
    let (mut fewest, mut progressed) = (u64::MAX, Instant::now());
    while fewest > 0 && progressed.elapsed() < STUCK {
        sleep(Duration::from_millis(250)).await;
        let left = client.counts().await?.unfinished();
        if left < fewest {
            (fewest, progressed) = (left, Instant::now());
        }
    }
    Ok(())
}

/// Reads every job.
pub(super) async fn read(client: &Client, clock: Clock, evidence: &mut Evidence) -> Result<()> {
    let mut filter = Some(Filter::new());
    while let Some(page) = filter {
        let batch = client.list(page.limit(1000)).await?;
        for record in batch.items() {
            evidence.stored.insert(record.id(), Stored::new(record, clock)?);
        }
        filter = batch.next().map(|id| Filter::new().before(id));
    }
    let counts = client.counts().await?;
    let finals = JobState::ALL.iter().filter(|state| state.is_final());
    evidence.final_count = finals.map(|&state| counts.total(state)).sum();
    Ok(())
}

/// Asks for every unique key and every place under a key, all of which should be free by now.
pub(super) async fn probe(client: &Client, evidence: &mut Evidence) -> Result<()> {
    let uniques = (0..UNIQUE_KEYS).map(|key| Uses { unique: Some(key), ..Uses::default() });
    let places = (0..KEYS)
        .flat_map(|key| (0..limit(key)).map(move |_| Uses { key: Some(key), ..Uses::default() }));
    for uses in uniques.chain(places) {
        let job = client.enqueue(Task::quick(uses).spec(JobOptions::new())).await?;
        let ready = client.job(job.id()).await?.is_some_and(|job| job.state() == JobState::Ready);
        if job.is_duplicate() || job.replaced().is_some() || !ready {
            evidence.refused.push(uses);
        }
    }
    Ok(())
}

/// Looks for damage in the whole store.
pub(super) async fn check(client: &Client, evidence: &mut Evidence) -> Result<()> {
    let mut check = client.check();
    while let Some(found) = check.step().await.context("the check failed")? {
        evidence.damage.extend(found);
    }
    Ok(())
}
