//! The one kind of job, and what it does in each mode.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use winddown::{Client, Context, Interrupted, Job, Worker, WorkerBuilder};

/// The concurrency of `work` and `latency`.
pub(crate) const SLOTS: usize = 50;

/// How long a drill's job would run if left alone.
const FOREVER: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
pub(crate) struct Bench {
    pub(crate) n: u64,
}

impl Job for Bench {
    const KIND: &'static str = "bench";
    type Output = ();
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// Returns at once, and prints nothing.
    Count,
    Noop,
    /// Returns when cancelled.
    Cooperative,
    /// Sleeps through cancellation.
    Deaf,
    /// Blocks a thread, while the runtime stays responsive.
    Block,
    /// Blocks the runtime's own threads, once every slot is full.
    Starve,
}

impl FromStr for Mode {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "noop" => Self::Noop,
            "cooperative" => Self::Cooperative,
            "deaf" => Self::Deaf,
            "block" => Self::Block,
            "starve" => Self::Starve,
            _ => bail!("{name:?} is not a mode; use noop, cooperative, deaf, block or starve"),
        })
    }
}

pub(crate) struct Workload {
    mode: Mode,
    expected: u64,
    started: AtomicU64,
    all_started: Notify,
}

impl Workload {
    pub(crate) fn new(mode: Mode, expected: u64) -> Arc<Self> {
        Arc::new(Self { mode, expected, started: AtomicU64::new(0), all_started: Notify::new() })
    }

    pub(crate) fn worker(self: &Arc<Self>, client: Client, slots: usize) -> WorkerBuilder {
        Worker::builder(client).concurrency(slots).handle_with(self, handle)
    }

    pub(crate) fn started(&self) -> u64 {
        self.started.load(Ordering::SeqCst)
    }

    pub(crate) async fn all_started(&self) {
        self.all_started.notified().await;
    }
}

async fn handle(job: Bench, ctx: Context, workload: Arc<Workload>) -> Result<(), Interrupted> {
    let say = |event| {
        if workload.mode != Mode::Count {
            println!("{event} {} {} {}", job.n, ctx.attempt(), now_us());
        }
    };
    say("start");
    if workload.started.fetch_add(1, Ordering::SeqCst) + 1 == workload.expected {
        workload.all_started.notify_one();
    }
    match workload.mode {
        Mode::Count | Mode::Noop => {}
        Mode::Cooperative => {
            if let Ok(interrupted) = timeout(FOREVER, ctx.cancelled()).await {
                say("cancelled");
                return Err(interrupted);
            }
        }
        Mode::Deaf => sleep(FOREVER).await,
        Mode::Block => tokio::task::block_in_place(|| std::thread::sleep(FOREVER)),
        Mode::Starve => {
            while workload.started() < SLOTS as u64 {
                sleep(Duration::from_millis(5)).await;
            }
            sleep(Duration::from_millis(200)).await;
            std::thread::sleep(FOREVER);
        }
    }
    say("finish");
    Ok(())
}

pub(crate) fn now_us() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()
}
