//! The worker of the flat-cost benchmarks.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use winddown::{Client, Context, Worker};

use crate::done;
use crate::jobs::{SLOTS, now_us};
use crate::load::{LATER, Load, queue_name};
use crate::options::Options;
use crate::wake::listen;

const REPORT_INTERVAL: Duration = Duration::from_millis(50);

static STARTED: AtomicU64 = AtomicU64::new(0);
static LAST_START_US: AtomicU64 = AtomicU64::new(0);

/// Begins at SIGUSR1, so that several processes can begin together.
///
/// | Option | Default | Sets |
/// |---|---|---|
/// | `queues` | 1 | how many it works |
/// | `concurrency` | 50 | in each queue |
/// | `keep_ms` | winddown's | how long completed jobs are kept |
/// | `listen` | 0 | with 1, it also runs the jobs of `wake` |
pub(crate) async fn run(client: Client, mut options: Options<'_>) -> Result<()> {
    let slots = options.take("concurrency")?.unwrap_or(SLOTS);
    let mut worker = Worker::builder(client).handle(handle);
    if options.take("listen")? == Some(1_u8) {
        worker = worker.handle(listen);
    }
    for index in 0..options.take("queues")?.unwrap_or(1) {
        worker = worker.queue(queue_name(index), slots);
    }
    if let Some(keep) = options.take("keep_ms")? {
        worker = worker.keep_completed(Duration::from_millis(keep));
    }
    options.finish()?;
    let worker = worker.build()?;

    let mut begin = signal(SignalKind::user_defined1())?;
    let mut end = signal(SignalKind::terminate())?;
    println!("ready");
    begin.recv().await;
    let began = Instant::now();
    println!("progress 0 {}", now_us());
    let report = tokio::select! {
        report = worker.run_until(async { _ = end.recv().await }) => report?,
        never = report_progress() => match never {},
    };
    ensure!(report.is_clean(), "{report}");
    done(STARTED.load(Ordering::SeqCst), began);
    Ok(())
}

async fn handle(job: Load, ctx: Context) -> Result<Option<u64>> {
    let now = u64::try_from(now_us())?;
    LAST_START_US.fetch_max(now, Ordering::SeqCst);
    STARTED.fetch_add(1, Ordering::SeqCst);
    if let Some(ms) = job.ms {
        println!("start {} {} {now}", job.n, ctx.attempt());
        sleep(Duration::from_millis(ms)).await;
    }
    if job.parks {
        // Boxed, so that it does not make the other jobs larger.
        Box::pin(ctx.receive::<()>("never", LATER)).await?;
    }
    if job.steps {
        for name in ["a", "b", "c"] {
            Box::pin(ctx.step(name, async { anyhow::Ok(job.n) })).await?;
        }
    }
    if job.busy && !job.n.is_multiple_of(3) {
        sleep(Duration::from_millis(job.n % 3)).await;
    }
    Ok(job.busy.then_some(job.n))
}

/// Each line has the time of the latest start, so a rate is not rounded to the interval.
async fn report_progress() -> Infallible {
    let mut reported = 0;
    loop {
        sleep(REPORT_INTERVAL).await;
        let started = STARTED.load(Ordering::SeqCst);
        if started > std::mem::replace(&mut reported, started) {
            println!("progress {started} {}", LAST_START_US.load(Ordering::SeqCst));
        }
    }
}
