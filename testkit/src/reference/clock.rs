//! A real worker on a store whose clock jumps, which only this store's can do on demand.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use winddown_core::store::millis;
use winddown_core::{Client, JobOptions, JobSpec, JobState, Timing, Worker};

use super::MemoryStore;
use crate::cases::rig::until;

#[tokio::test]
async fn a_schedule_makes_no_flood_when_the_clock_jumps_ahead_and_goes_on_when_it_is_put_back()
-> Result<()> {
    let (lead, day) = (Arc::new(AtomicI64::new(0)), Duration::from_secs(86_400));
    let ahead = Arc::clone(&lead);
    let clock =
        move || millis(SystemTime::UNIX_EPOCH.elapsed().unwrap()) + ahead.load(Ordering::Relaxed);
    let client = Client::new(MemoryStore::new(clock));
    let tick = |queue: &str| JobSpec::raw("tick", "1").options(JobOptions::new().queue(queue));
    client.schedule("often", Timing::every(Duration::from_secs(1)), tick("often")).await?;
    let worker =
        Worker::builder(client.clone()).handle_raw("k", async |_, _| anyhow::Ok("1".to_owned()));
    let _worker = worker.build()?.start().await?;
    let began = std::time::Instant::now();
    for days in [0, 7, 0] {
        lead.store(millis(day * days), Ordering::Relaxed);
        let due = async || Ok::<_, anyhow::Error>(client.counts().await?.total(JobState::Ready));
        let before = due().await?;
        until("two more ticks", async || Ok(due().await? >= before + 2)).await?;
        let ticks = client.counts().await?.unfinished();
        ensure!(ticks <= began.elapsed().as_secs() + 4, "{ticks} ticks in {:?}", began.elapsed());
    }
    Ok(())
}
