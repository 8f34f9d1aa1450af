//! The time from a message to the start of its job, beside that from an enqueue.

use std::time::Duration;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use winddown::{Client, Context, Job, JobState};

use crate::jobs::now_us;
use crate::load::{LATER, queue_name};

#[derive(Serialize, Deserialize)]
pub(crate) struct Listen(u64);

impl Job for Listen {
    const KIND: &'static str = "listen";
    type Output = ();
}

/// Its first run is that of an enqueue, and its second that of a message.
pub(crate) async fn listen(Listen(n): Listen, ctx: Context) -> Result<()> {
    println!("run {n} 0 {}", now_us());
    ctx.receive::<()>("go", LATER).await?.context("no message came")?;
    println!("received {n} 0 {}", now_us());
    Ok(())
}

/// Enqueues a job, and sends it a message once it is parked. Each finds the worker idle.
pub(crate) async fn run(client: &Client, jobs: u64) -> Result<()> {
    for n in 0..jobs {
        let pause = || sleep(Duration::from_millis(20 + n * 8 % 21));
        let enqueued = now_us();
        let id = client.enqueue(Listen(n)).queue(queue_name(0)).await?.id();
        pause().await;
        while client.job(id).await?.context("the job is gone")?.state() != JobState::Scheduled {
            pause().await;
        }
        pause().await;
        let sent = now_us();
        client.send(id, "go", &()).await?;
        pause().await;
        client.wait(id).await?;
        println!("enqueued {n} 0 {enqueued}\nsent {n} 0 {sent}");
        pause().await;
    }
    Ok(())
}
