//! What the soak does with the store before the faults begin, and once they are over.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};
use winddown_core::{Client, Filter, JobOptions, JobState, Rate};

use super::clock::{Clock, now};
use super::evidence::{Evidence, Stored};
use super::mix;
use super::plan::{CAP, CAPPED, INTERVAL, KEYS, PACE, PACED, SCHEDULE, UNIQUE_KEYS, limit};
use super::records::{Task, Uses};

/// Once healthy workers have finished no job for this long, what is left counts as lost.
const STUCK: Duration = Duration::from_secs(45);

/// Sets the limits and the schedule. No worker may be running yet.
pub(super) async fn prepare(client: &Client, clock: Clock, evidence: &mut Evidence) -> Result<()> {
    client.limit_concurrency(CAPPED, Some(CAP)).await?;
    client.limit_rate(PACED, Some(Rate::new(PACE.0, PACE.1))).await?;
    mix::schedule(client).await?;
    evidence.ticks.start = clock.at(next_tick(client).await?);
    Ok(())
}

/// Removes the schedule, once it has had the time to enqueue every tick so far.
pub(super) async fn unschedule(
    client: &Client,
    clock: Clock,
    evidence: &mut Evidence,
) -> Result<()> {
    let began = Instant::now();
    evidence.ticks.end = now();
    while clock.at(next_tick(client).await?) < evidence.ticks.end && began.elapsed() < STUCK {
        sleep(INTERVAL).await;
    }
    client.unschedule(SCHEDULE).await?;
    Ok(())
}

async fn next_tick(client: &Client) -> Result<std::time::SystemTime> {
    let schedules = client.schedules().await?;
    schedules.first().and_then(|schedule| schedule.next_tick()).context("the schedule has gone")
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
