//! Retention.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use winddown_core::JobState::{Completed, Failed};
use winddown_core::store::{Exchange, Next, Settlement, Want, WorkerInfo};
use winddown_core::{Filter, Permanent, WorkerId};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, SHORT_LEASE, expect, ms, size, until};

cases![
    completed_and_failed_jobs_are_kept_for_their_own_times;
    alone: a_large_purge_holds_up_no_call_and_costs_no_lease,
];

async fn completed_and_failed_jobs_are_kept_for_their_own_times(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (failed, completed) = (rig.enqueue(0).await?, rig.enqueue(1).await?);
    let _worker = rig.worker().concurrency(1).keep_completed(ms(300)).build()?.start().await?;
    rig.started().await?.fail(anyhow!(Permanent::new("no")));
    rig.started().await?.complete();
    until("the job to be pruned", async || Ok(rig.client.job(completed).await?.is_none())).await?;
    expect(&rig.job(failed).await?, Failed, [1, 0, 0])
}

async fn a_large_purge_holds_up_no_call_and_costs_no_lease(fixture: &Fixture) -> Result<()> {
    let (slowest_call, lease) = (size(ms(7000), ms(2000)), size(SHORT_LEASE, ms(3000)));
    let rig = Rig::new(fixture).await?;
    let last = finish_jobs(fixture, &rig, size(20, 1000)).await?;

    let long = rig.enqueue(0).await?;
    let _worker = rig.worker().lease(lease).build()?.start().await?;
    let (long_run, mut worked) = (rig.started().await?, 0);
    while worked == 0 || rig.client.job(last).await?.is_some() {
        let began = Instant::now();
        let id = rig.enqueue(1).await?;
        drop(rig.client.delete_many(Filter::new().queue("old").limit(500).before(last)).await?);
        ensure!(
            began.elapsed() < slowest_call,
            "an enqueue and a bulk delete took {:?}",
            began.elapsed()
        );
        rig.started().await?.complete();
        rig.reaches(id, Completed).await?;
        worked += 1;
    }
    until("the purge to end", async || Ok(rig.count(Completed).await? == worked)).await?;
    long_run.complete();
    expect(&rig.reaches(long, Completed).await?, Completed, [1, 0, 0])
}

/// Leaves thousands of jobs that are due to be pruned, and returns the last.
async fn finish_jobs(fixture: &Fixture, rig: &Rig, thousands: i64) -> Result<winddown_core::JobId> {
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("filler").lease(AGES * 10);
    let info = info.queues(vec!["old".into()]).kinds(vec!["probe".into()]).build();
    let store = fixture.store().await?;
    let (filler, mut last) = (store.join(Arc::new(info)).await?, None);
    for number in 1..=thousands {
        rig.client.enqueue_many((0..1000).map(Probe)).queue("old").await?;
        let wants = vec![Want::builder().queue("old").limit(1000).build()];
        let reply = filler
            .exchange(Arc::new(Exchange::builder().number(number).wants(wants).build()))
            .await?;
        last = reply.claimed.last().map(|job| job.claim.job);
        let finish = |job: winddown_core::store::ClaimedJob| {
            let next = Next::Finish { state: Completed, output: None, keep: Duration::ZERO };
            Settlement::builder().job(job.claim.job).token(job.claim.token).next(next).build()
        };
        filler.settle(reply.claimed.into_iter().map(finish).collect()).await?;
    }
    filler.leave(1).await?;
    last.ok_or_else(|| anyhow!("nothing was claimed"))
}
