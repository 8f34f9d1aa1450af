//! The worker process of a drill: the test binary, started again with a [`Plan`].

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use winddown_core::{Client, Context, Job, JobOptions, StopPolicy, Supervisor, Worker};

use crate::backend::Backend;
use crate::cases::rig::{AGES, Probe, brief, ms, patient};

pub(super) const VARIABLE: &str = "WINDDOWN_TESTKIT_WORKER";

/// Has a permit once the case has written to standard input.
static GATE: Semaphore = Semaphore::const_new(0);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) url: String,
    /// What this worker does with a job that has no act of its own.
    pub(super) act: Act,
    pub(super) lease: Duration,
    pub(super) lock_folder: Option<PathBuf>,
    pub(super) keep_running_without_lease: bool,
    pub(super) soft_stop_timeout: Duration,
    pub(super) concurrency: usize,
    pub(super) keep: Duration,
    pub(super) current_thread: bool,
    /// Stops by a [`brief`] policy, and not a [`patient`] one.
    pub(super) brief: bool,
    /// Logs to standard output, and has another thread fill it.
    pub(super) flood: bool,
    /// Says `stopping` when the stop begins.
    pub(super) announce: bool,
}

impl Plan {
    pub(super) fn policy(&self) -> StopPolicy {
        if self.brief { brief(self.soft_stop_timeout) } else { patient(self.soft_stop_timeout) }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Act {
    Return,
    /// Sleeps without looking out for cancellation.
    Sleep(Duration),
    /// Waits for the gate to open.
    Wait,
    /// Blocks its runtime thread until the gate opens.
    Block,
    Cooperate,
    /// Keeps its runtime thread busy.
    Spin(Duration),
    /// Blocks its runtime thread for good.
    Wedge,
    SpawnBlocking,
    /// Starts a program that shares standard output and ignores SIGTERM.
    Child,
    /// Saves one more step of progress, and then waits.
    Advance,
    /// Saves the same progress from scratch, and aborts the process.
    Abort,
    /// Completes, fails or is retried, by the job's number, and prints nothing.
    Mixed,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Drill {
    pub(super) number: usize,
    pub(super) act: Option<Act>,
    pub(super) padding: String,
}

impl Drill {
    pub(super) fn new(number: usize) -> Self {
        Self { number, act: None, padding: String::new() }
    }
}

impl Job for Drill {
    const KIND: &'static str = "drill";
    /// The worker's process id.
    type Output = u32;

    fn options() -> JobOptions {
        Probe::options().max_attempts(1)
    }
}

/// If this process was started as a worker, is one.
pub(crate) fn main_if_worker<B: Backend>() -> Option<ExitCode> {
    let plan = std::env::var(VARIABLE).ok()?;
    // The input closes when the case's process ends, however that comes about.
    std::thread::spawn(|| {
        while std::io::stdin().read_exact(&mut [0]).is_ok() {
            GATE.add_permits(1);
        }
        std::process::abort()
    });
    let Err(error) = run::<B>(&plan);
    eprintln!("{error:?}");
    Some(ExitCode::FAILURE)
}

fn run<B: Backend>(plan: &str) -> Result<std::convert::Infallible> {
    let plan: Plan = serde_json::from_str(plan)?;
    let mut runtime = match plan.current_thread {
        true => tokio::runtime::Builder::new_current_thread(),
        false => tokio::runtime::Builder::new_multi_thread(),
    };
    runtime.worker_threads(2).enable_all().build()?.block_on(async {
        let client = Client::from(B::open(&plan.url).await?);
        if plan.flood {
            tracing_subscriber::fmt().with_writer(std::io::stdout).init();
            std::thread::spawn(|| {
                loop {
                    say("x".repeat(1000))
                }
            });
        }
        let mut worker = Worker::builder(client)
            .handle_with(&plan.act, handle)
            .concurrency(plan.concurrency)
            .lease(plan.lease)
            .keep_completed(plan.keep)
            .keep_failed(plan.keep);
        if let Some(folder) = &plan.lock_folder {
            worker = worker.lock_folder(folder);
        }
        if plan.keep_running_without_lease {
            worker = worker.keep_running_without_lease();
        }
        let mut supervisor = Supervisor::new().stop_policy(plan.policy());
        if plan.announce {
            supervisor = supervisor.task("announcer", async |ctx| {
                let stopping = ctx.stopping().await;
                say("stopping");
                Err::<(), _>(stopping)
            });
        }
        supervisor
            .service("worker", worker.build()?)
            .before_exit(|report| say(format_args!("report {:?}", report.to_string())))
            .run_and_exit()
            .await
    })
}

fn say(line: impl std::fmt::Display) {
    // The case may have stopped listening.
    drop(writeln!(std::io::stdout(), "{line}"));
}

async fn handle(job: Drill, ctx: Context, act: Act) -> Result<u32> {
    let (number, act) = (job.number, job.act.unwrap_or(act));
    match act {
        Act::Mixed | Act::Advance | Act::Child => {}
        _ => say(format_args!("start {number}")),
    }
    match act {
        Act::Return => {}
        Act::Sleep(time) => tokio::time::sleep(time).await,
        Act::Wait => drop(GATE.acquire().await?),
        Act::Block => {
            while GATE.available_permits() == 0 {
                std::thread::sleep(ms(5));
            }
        }
        Act::Cooperate => return Err(ctx.cancelled().await.into()),
        Act::Spin(time) => {
            let began = Instant::now();
            while began.elapsed() < time {
                std::hint::spin_loop();
            }
        }
        Act::Wedge => std::thread::sleep(AGES),
        Act::SpawnBlocking => tokio::task::spawn_blocking(|| std::thread::sleep(AGES)).await?,
        Act::Child => {
            let script = format!("trap '' TERM; sleep 600 & echo start {number}; wait");
            let mut command = tokio::process::Command::new("sh");
            ctx.spawn_child(command.args(["-c", &script])).await?.wait().await?;
        }
        Act::Advance => {
            ctx.save_checkpoint(&(ctx.checkpoint::<u32>().unwrap_or(0) + 1)).await?;
            return Err(ctx.cancelled().await.into());
        }
        Act::Abort => {
            ctx.save_checkpoint(&1).await?;
            ctx.save_checkpoint(&2).await?;
            tokio::time::sleep(ms(20)).await;
            std::process::abort();
        }
        Act::Mixed if number % 10 == 0 || number % 10 == 1 && ctx.attempt() == 1 => bail!("mixed"),
        Act::Mixed => {}
    }
    Ok(std::process::id())
}
