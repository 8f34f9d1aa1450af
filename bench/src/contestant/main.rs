//! winddown as a contestant in a black-box comparison of job queues, through its public API alone.
//!
//! Each subcommand prints one record to a line. `CAP` is in seconds, and `US` in Unix microseconds.
//!
//! | Subcommand | Does | Prints |
//! |---|---|---|
//! | `setup URL` | creates the schema | |
//! | `fill URL N CAP` | enqueues in bulk | `done COUNT SECONDS` |
//! | `enqueue URL N CALLERS CAP` | enqueues one job to a call | `done COUNT SECONDS` |
//! | `burn URL N CONCURRENCY CAP` | runs empty jobs, and stops | `stopping SECONDS`, `done COUNT SECONDS` |
//! | `unfinished URL` | counts the jobs that are not final | `unfinished COUNT` |
//! | `trickle URL N` | enqueues with pauses | `enqueued N 0 US` |
//! | `latency URL N` | trickles to a worker in this process | as `trickle` and `work` |
//! | `work URL MODE GRACE_MS` | works until a signal | `ready`; `start`, `cancelled` or `finish`, with `N ATTEMPT US` |
//!
//! The flat-cost benchmarks use four more, which the peers do not have.
//!
//! | Subcommand | Does | Prints |
//! |---|---|---|
//! | `load URL NAME=VALUE...` | enqueues in bulk, as [`load::run`] says | `done COUNT SECONDS` |
//! | `serve URL NAME=VALUE...` | works from SIGUSR1 to SIGTERM, as [`serve::run`] says | `ready`, `progress COUNT US`, `start N ATTEMPT US`, `done COUNT SECONDS` |
//! | `wake URL N` | wakes parked jobs of a `serve`, which prints `run` and `received` | `enqueued` and `sent`, with `N 0 US` |
//! | `relay PORT DELAY_US` | stands before a server on loopback, and delays its replies | `listening PORT`, `requests COUNT` |

mod jobs;
mod load;
mod options;
mod produce;
mod relay;
mod serve;
mod wake;

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tokio::time::{sleep, timeout};
use winddown::Client;

use crate::jobs::{Mode, SLOTS, Workload};
use crate::options::Options;

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    if let ["relay", port, delay] = args[..] {
        return relay::run(port.parse()?, Duration::from_micros(delay.parse()?));
    }
    let [command, url, rest @ ..] = &args[..] else {
        bail!("usage: contestant SUBCOMMAND URL ...")
    };
    // The durability that every contestant is held to.
    let settings = if url.starts_with("sqlite:") { "?synchronous=normal" } else { "" };
    let client = winddown::connect(&format!("{url}{settings}")).await?;
    let seconds = |text: &str| anyhow::Ok(Duration::try_from_secs_f64(text.parse()?)?);
    match (*command, rest) {
        ("setup", []) => {}
        ("unfinished", []) => println!("unfinished {}", client.counts().await?.unfinished()),
        ("fill", [n, cap]) => produce::fill(&client, n.parse()?, seconds(cap)?).await?,
        ("enqueue", [n, callers, cap]) => {
            produce::singly(&client, n.parse()?, callers.parse()?, seconds(cap)?).await?;
        }
        ("burn", [n, slots, cap]) => {
            burn(client, n.parse()?, slots.parse()?, seconds(cap)?).await?
        }
        ("trickle", [n]) => produce::trickle(&client, n.parse()?).await?,
        ("latency", [n]) => latency(client, n.parse()?).await?,
        ("work", [mode, grace]) => {
            work(client, mode.parse()?, Duration::from_millis(grace.parse()?)).await?;
        }
        ("load", options) => load::run(&client, Options::parse(options)?).await?,
        ("wake", [n]) => wake::run(&client, n.parse()?).await?,
        ("serve", options) => serve::run(client, Options::parse(options)?).await?,
        _ => bail!("unknown subcommand, or the wrong arguments for it"),
    }
    Ok(())
}

async fn burn(client: Client, jobs: u64, slots: usize, cap: Duration) -> Result<()> {
    let (workload, began) = (Workload::new(Mode::Count, jobs), Instant::now());
    let stop = async {
        // At the cap, the count says how far it got.
        _ = timeout(cap, workload.all_started()).await;
        println!("stopping {}", began.elapsed().as_secs_f64());
    };
    let report = workload.worker(client, slots).build()?.run_until(stop).await?;
    ensure!(report.is_clean(), "{report}");
    done(workload.started(), began);
    Ok(())
}

async fn latency(client: Client, jobs: u64) -> Result<()> {
    let workload = Workload::new(Mode::Noop, jobs);
    let worker = workload.worker(client.clone(), SLOTS).build()?;
    let work = async { Ok(worker.run_until(workload.all_started()).await?) };
    let (report, ()) = tokio::try_join!(work, produce::trickle(&client, jobs))?;
    ensure!(report.is_clean(), "{report}");
    Ok(())
}

async fn work(client: Client, mode: Mode, grace: Duration) -> Result<()> {
    let worker = Workload::new(mode, u64::MAX).worker(client, SLOTS).soft_stop_timeout(grace);
    let worker = worker.build()?;
    tokio::select! {
        never = worker.run_and_exit() => never,
        Err(error) = announce() => Err(error),
    }
}

/// Prints `ready` once Linux says that this process catches SIGTERM.
///
/// A service could say so too, but it would have to close on the runtime that `starve` blocks, and
/// the drill would then time that service's overrun and not the worker's stop.
async fn announce() -> Result<()> {
    const SIGTERM: u64 = 1 << 14;
    loop {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:"));
        if u64::from_str_radix(caught.unwrap_or_default().trim(), 16)? & SIGTERM != 0 {
            println!("ready");
            return Ok(());
        }
        sleep(Duration::from_millis(1)).await;
    }
}

fn done(count: u64, began: Instant) {
    println!("done {count} {}", began.elapsed().as_secs_f64());
}
