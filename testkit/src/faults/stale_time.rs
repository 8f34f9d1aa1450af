//! A worker that was frozen while the store's clock moved on, so that the time it has heard is old.

use std::time::Duration;

use anyhow::{Result, ensure};
use winddown_core::store::{Heartbeat, millis};
use winddown_core::{Client, JobSpec, Timing, Worker};

use super::store::{Fault, FaultyStore};
use crate::cases::rig::until;
use crate::reference::MemoryStore;

const DAY: Duration = Duration::from_secs(86_400);

#[tokio::test]
async fn an_old_time_sets_no_schedule_back() -> Result<()> {
    let fault = Fault::Heartbeat(|state, worker, phase, now| Heartbeat {
        now: now - millis(7 * DAY),
        ..state.heartbeat(worker, phase, now)
    });
    let store = MemoryStore::default();
    let client = Client::new(FaultyStore { store: store.clone(), fault });
    for name in ["right", "ahead"] {
        client.schedule(name, Timing::every(DAY), JobSpec::raw("tick", "{}")).await?;
    }
    store.with(|state, _| state.schedules.get_mut("ahead").unwrap().next_at += millis(30 * DAY));
    let next_at = |name: &str| store.with(|state, _| state.schedules[name].next_at);
    let (right, ahead) = (next_at("right"), next_at("ahead"));

    let worker = Worker::builder(client).handle_raw("tick", async |args, _| anyhow::Ok(args));
    let _worker = worker.build()?.start().await?;
    // The worker comes to that one last.
    until("a schedule to be set back", async || Ok(next_at("ahead") < ahead)).await?;
    ensure!(next_at("right") == right, "its ticks would be enqueued again");
    Ok(())
}
