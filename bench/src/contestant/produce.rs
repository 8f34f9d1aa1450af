//! The subcommands that enqueue.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::sleep;
use winddown::Client;

use crate::done;
use crate::jobs::{Bench, now_us};

/// Jobs in each call of `fill`.
const BULK: u64 = 1000;

pub(crate) async fn fill(client: &Client, jobs: u64, cap: Duration) -> Result<()> {
    let (began, mut stored) = (Instant::now(), 0);
    while stored < jobs && began.elapsed() < cap {
        let end = (stored + BULK).min(jobs);
        client.enqueue_many((stored..end).map(|n| Bench { n })).await?;
        stored = end;
    }
    done(stored, began);
    Ok(())
}

pub(crate) async fn singly(client: &Client, jobs: u64, callers: u32, cap: Duration) -> Result<()> {
    let (began, next, mut tasks) = (Instant::now(), Arc::new(AtomicU64::new(0)), JoinSet::new());
    for _ in 0..callers {
        let (client, next) = (client.clone(), Arc::clone(&next));
        tasks.spawn(async move {
            while began.elapsed() < cap {
                match next.fetch_add(1, Ordering::SeqCst) {
                    n if n < jobs => client.enqueue(Bench { n }).await?,
                    _ => break,
                };
            }
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    done(next.load(Ordering::SeqCst).min(jobs), began);
    Ok(())
}

/// Waits for the worker to fall idle, then enqueues with gaps of 10 to 30 ms. The gaps vary so that
/// they cannot fall in step with a poll timer.
pub(crate) async fn trickle(client: &Client, jobs: u64) -> Result<()> {
    sleep(Duration::from_secs(1)).await;
    for n in 0..jobs {
        let began = now_us();
        client.enqueue(Bench { n }).await?;
        println!("enqueued {n} 0 {began}");
        sleep(Duration::from_millis(10 + n * 8 % 21)).await;
    }
    Ok(())
}
