//! A soak's worker process.

use std::convert::Infallible;
use std::fs::File;
use std::io::stdin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::mpsc;
use tokio::time::sleep;
use winddown_core::store::JobStore;
use winddown_core::{Client, JobReport, JobSpec, StopPolicy, StopReport, Supervisor, Worker};

use super::log::Log;
use super::plan::{BULKY, CLOSE, HARD_STOP, PATIENCE, QUEUES, SOFT_STOP, TICK};
use super::records::{Event, Orders, Report, Reported, RunId};
use super::schedule::Order;
use super::witness::Witness;
use super::{mix, task};
use crate::backend::Backend;
use crate::link::wrapper;
use crate::proxy::{Switch, host_and_port};

/// Enough for every slot to start a child process.
const DESCRIPTORS: u64 = 1024;

/// The runtime has one thread, so that a gap in its ticks is a gap for every handler.
#[tokio::main(worker_threads = 1)]
pub(super) async fn main<B: Backend>() -> Result<()> {
    drop(tracing_subscriber::fmt().with_writer(std::io::stderr).try_init());
    let orders = stdin().lines().next().context("a soak's worker is started by the soak")??;
    let Orders { number, url, log, setup } = serde_json::from_str(&orders)?;
    // Every third worker stands for one on another host, whose death only its lease shows.
    let locks =
        if number % 3 == 0 { log.with_extension("locks") } else { log.with_file_name("locks") };
    let (log, switch) = (Arc::new(Log::create(&log)?), Switch::default());
    let (enqueues, lots) = mpsc::channel(8);
    setup.narrow.inspect(|&bytes_per_second| switch.narrow(bytes_per_second));
    follow_input(switch.clone(), enqueues);
    tokio::spawn(tick(Arc::clone(&log)));

    let mut store = open::<B>(&url).await;
    if host_and_port(&url).is_none() {
        store = wrapper::wrap(store, &switch);
    }
    // A worker gives up on its first join at this timeout, and a server can be slow to restart.
    let client = Client::new(Witness { store, log: Arc::clone(&log) }).with_timeout(PATIENCE);
    mix::schedule(&client, setup.catch_up).await?;
    tokio::spawn(enqueue(client.clone(), lots));
    let runs = AtomicU64::new(0);
    let worker =
        Worker::builder(client).lease(setup.lease()).handle_with(&log, move |task, ctx, log| {
            task::handle(task, ctx, log, RunId(number, runs.fetch_add(1, Ordering::Relaxed)))
        });
    let worker = worker.lock_folder(locks).queue(BULKY, setup.bulky_slots);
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

/// Follows the orders, and ends the process once the soak has gone.
fn follow_input(switch: Switch, enqueues: mpsc::Sender<Vec<JobSpec>>) {
    let mut hoarded = Vec::new();
    let mut follow = move |line: String| {
        match serde_json::from_str(&line)? {
            Order::Link(fault) => fault.apply(&switch),
            Order::Hoard { spare } => hoard(&mut hoarded, spare)?,
            Order::EndHoard => hoarded.clear(),
            Order::Enqueue { lot, first } => {
                enqueues.blocking_send(lot.specs(first)).ok().context("the enqueues have ended")?
            }
        }
        anyhow::Ok(())
    };
    std::thread::spawn(move || {
        if let Err(error) = stdin().lines().try_for_each(|line| follow(line?)) {
            eprintln!("could not follow an order: {error:#}");
        }
        std::process::exit(3)
    });
}

/// Opens files until the process has only `spare` descriptors left.
fn hoard(files: &mut Vec<File>, spare: usize) -> Result<()> {
    // The usual limit may be a million.
    setrlimit(
        Resource::Nofile,
        Rlimit { current: Some(DESCRIPTORS), ..getrlimit(Resource::Nofile) },
    )?;
    files.extend(std::iter::from_fn(|| File::open("/dev/null").ok()));
    files.truncate(files.len().saturating_sub(spare));
    Ok(())
}

async fn enqueue(client: Client, mut lots: mpsc::Receiver<Vec<JobSpec>>) {
    while let Some(jobs) = lots.recv().await {
        // The soak notices that the jobs do not start.
        if let Err(error) = client.enqueue_many(jobs).await {
            eprintln!("could not enqueue: {error}");
        }
    }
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
