//! A worker of very many queues, which asks only those that it has reason to.

use anyhow::{Result, anyhow};
use winddown_core::JobState::Completed;
use winddown_core::{Backoff, JobOptions};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, ms};

cases![a_worker_of_many_queues_finds_every_job_with_no_poll];

async fn a_worker_of_many_queues_finds_every_job_with_no_poll(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let enqueue = |queue: usize| rig.client.enqueue(Probe(queue)).queue(format!("q{queue}"));
    let mut ids = vec![enqueue(1).await?.id(), enqueue(2).delay(ms(1000)).await?.id()];
    let worker = (0..2000).fold(rig.worker(), |worker, n| worker.queue(format!("q{n}"), 1));
    let _worker = worker.poll_interval(AGES).build()?.start().await?;
    for _ in 0..2 {
        rig.started().await?.complete();
    }

    let again = JobOptions::new().backoff(Backoff::fixed(ms(100)));
    let parent = enqueue(3).options(again).await?.id();
    ids.extend([parent, enqueue(4).after([parent]).await?.id()]);
    rig.started().await?.fail(anyhow!("once"));
    ids.extend([enqueue(5).delay(ms(600)).await?.id(), enqueue(6).delay(ms(300)).await?.id()]);
    for _ in 0..4 {
        rig.started().await?.complete();
    }
    for id in ids {
        rig.reaches(id, Completed).await?;
    }
    Ok(())
}
