//! A soak's worker process.

use std::convert::Infallible;
use std::io::stdin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::sleep;
use winddown_core::store::JobStore;
use winddown_core::{Client, JobReport, StopPolicy, StopReport, Supervisor, Worker};

use super::log::Log;
use super::plan::{CLOSE, HARD_STOP, LEASE, PATIENCE, QUEUES, SOFT_STOP, TICK};
use super::records::{Event, Orders, Report, Reported, RunId};
use super::schedule::LinkFault;
use super::{mix, task};
use crate::backend::Backend;
use crate::link::wrapper;
use crate::proxy::{Switch, host_and_port};

/// The runtime has one thread, so that a gap in its ticks is a gap for every handler.
#[tokio::main(worker_threads = 1)]
pub(super) async fn main<B: Backend>() -> Result<()> {
    drop(tracing_subscriber::fmt().with_writer(std::io::stderr).try_init());
    let orders = stdin().lines().next().context("a soak's worker is started by the soak")??;
    let Orders { number, url, log } = serde_json::from_str(&orders)?;
    let (log, switch) = (Arc::new(Log::create(&log)?), Switch::default());
    follow_input(switch.clone());
    tokio::spawn(tick(Arc::clone(&log)));

    let mut store = open::<B>(&url).await;
    if host_and_port(&url).is_none() {
        store = wrapper::wrap(store, &switch);
    }
    // A worker gives up on its first join at this timeout, and a server can be slow to restart.
    let client = Client::from(store).with_timeout(PATIENCE);
    mix::schedule(&client).await?;
    let runs = AtomicU64::new(0);
    let worker = Worker::builder(client).lease(LEASE).handle_with(&log, move |task, ctx, log| {
        task::handle(task, ctx, log, RunId(number, runs.fetch_add(1, Ordering::Relaxed)))
    });
    let worker = QUEUES.iter().fold(worker, |worker, &(name, slots)| worker.queue(name, slots));
    let policy = StopPolicy::default()
        .with_soft_stop_timeout(SOFT_STOP)
        .with_hard_stop_timeout(HARD_STOP)
        .with_close_timeout(CLOSE);
    let exit_log = Arc::clone(&log);
    Supervisor::new()
        .stop_policy(policy)
        .service("worker", worker.build()?)
        .task("witness", |ctx| async move {
            println!("ready");
            let stopping = ctx.stopping().await;
            log.write(Event::Stopping);
            Err(stopping)
        })
        .before_exit(move |report| {
            exit_log.write(Event::Report(summary(report)));
            eprintln!("{report}");
        })
        .run_and_exit()
        .await
}

/// The store may be down just now. The soak gives up on a worker that stays unready.
async fn open<B: Backend>(url: &str) -> Arc<dyn JobStore> {
    loop {
        match B::open(url).await {
            Ok(store) => return store,
            Err(error) => eprintln!("could not open the store: {error:#}"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// Applies link faults, and ends the process once the soak has gone.
fn follow_input(switch: Switch) {
    std::thread::spawn(move || {
        let lines = stdin().lines().map_while(Result::ok);
        for fault in lines.map_while(|line| serde_json::from_str::<LinkFault>(&line).ok()) {
            fault.apply(&switch);
        }
        std::process::exit(3)
    });
}

async fn tick(log: Arc<Log>) -> Infallible {
    loop {
        log.write(Event::Tick);
        sleep(TICK).await;
    }
}

fn summary(report: &StopReport) -> Report {
    let reported = |job: &JobReport| Reported {
        job: job.id(),
        fate: format!("{:?}", job.fate()),
        saved: job.is_saved(),
    };
    let jobs = report.jobs().iter().map(reported).collect();
    Report { exit_code: report.exit_code().into(), jobs }
}
