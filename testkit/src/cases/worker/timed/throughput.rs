//! A worker's count of the runs that have ended. It drops the numbers of a call that the store is
//! slow to answer, so they are exact only on a machine that is not busy.

use std::time::SystemTime;

use anyhow::{Result, anyhow, ensure};
use winddown_core::JobState::{Completed, Failed};
use winddown_core::{Permanent, ThroughputRecord};

use crate::backend::Fixture;
use crate::cases::rig::{Rig, ms, soon, until};

cases![throughput_is_added_while_working_and_on_leaving_and_outlasts_the_jobs];

async fn throughput_is_added_while_working_and_on_leaving_and_outlasts_the_jobs(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let since = rig.client.now().await? - ms(120_000);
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
    until("the ends", async || Ok(totals(&rig, since).await? == [2, 1, 0])).await?;

    let last = rig.enqueue(3).await?;
    rig.started().await?.cooperate();
    soon("the stop", worker.stop()).await?;
    rig.client.delete(last).await?;
    let totals = totals(&rig, since).await?;
    ensure!(totals == [2, 1, 1], "{totals:?}");
    Ok(())
}

async fn totals(rig: &Rig, since: SystemTime) -> Result<[u64; 3]> {
    let minutes = rig.client.throughput(since).await?;
    let ends =
        [ThroughputRecord::completed, ThroughputRecord::failed, ThroughputRecord::interrupted];
    Ok(ends.map(|ends| minutes.iter().map(ends).sum()))
}
