//! A worker's count of the runs that have ended.

use std::time::SystemTime;

use anyhow::{Result, anyhow};
use tokio::time::timeout;
use winddown_core::JobState::{Completed, Failed};
use winddown_core::{Permanent, ThroughputRecord};

use crate::backend::Fixture;
use crate::cases::rig::{Rig, ms, until};

cases![throughput_is_added_while_working_and_on_leaving_and_outlasts_the_jobs];

async fn throughput_is_added_while_working_and_on_leaving_and_outlasts_the_jobs(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let since = rig.client.now().await? - ms(120_000);
    // The numbers of a call that the store is slow to answer are dropped, so a round may lose some.
    let round = async || {
        let [completed, failed, interrupted] = totals(&rig, since).await?;
        let worker = rig.worker().build()?.start().await?;
        for number in 0..3 {
            let (id, run) = (rig.enqueue(number).await?, rig.started().await?);
            match number {
                0 => run.fail(anyhow!(Permanent::new("no"))),
                _ => run.complete(),
            }
            rig.reaches(id, if number == 0 { Failed } else { Completed }).await?;
            rig.client.delete(id).await?;
        }
        let ends = [completed + 2, failed + 1, interrupted];
        let added = until("the ends", async || Ok(totals(&rig, since).await? == ends));
        let added = timeout(ms(13_000), added).await.ok().transpose()?.is_some();

        let last = rig.enqueue(3).await?;
        rig.started().await?.cooperate();
        worker.stop().await;
        rig.client.delete(last).await?;
        Ok(added && totals(&rig, since).await? == [completed + 2, failed + 1, interrupted + 1])
    };
    until("a round to be counted whole", round).await
}

async fn totals(rig: &Rig, since: SystemTime) -> Result<[u64; 3]> {
    let minutes = rig.client.throughput(since).await?;
    let ends =
        [ThroughputRecord::completed, ThroughputRecord::failed, ThroughputRecord::interrupted];
    Ok(ends.map(|ends| minutes.iter().map(ends).sum()))
}
