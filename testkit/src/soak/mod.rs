//! The soak: worker processes run mixed jobs under a seeded schedule of faults, and a checker then
//! compares what they logged with what the store holds.
//!
//! `schedule` draws the faults and `drive` inflicts them, on each `process`. Inside one, `worker`
//! runs each `task` of the `mix` and writes a `log`. `inspect` reads the store, and `evidence`
//! gathers it all for `check`.
//!
//! A seed fixes the jobs and the faults, but not how they interleave.

mod check;
mod drive;
mod evidence;
mod figures;
mod inspect;
mod log;
mod mix;
mod process;
mod schedule;
mod task;
mod worker;

use std::env::{self, VarError};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::backend::{Backend, Fixture};

/// Makes the test binary something else: the long soak (`long`), or a soak's worker (`worker`).
const ROLE: &str = "WINDDOWN_SOAK";
const SEED: &str = "WINDDOWN_TEST_SEED";

const LEASE: Duration = Duration::from_secs(2);
const SOFT_STOP: Duration = Duration::from_millis(300);
const HARD_STOP: Duration = Duration::from_millis(200);
const CLOSE: Duration = Duration::from_secs(2);

const VIOLATIONS_SHOWN: usize = 10;

/// The size of a soak.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    seed: u64,
    workers: usize,
    faults_per_worker: usize,
    /// The fewest jobs to have acknowledged. Enqueueing also goes on for as long as the faults do.
    jobs: usize,
    jobs_per_second: u32,
    /// How late a busy machine may run a thread, in the rules that involve time.
    slack: Duration,
}

impl Plan {
    /// Each kind of fault once, beside whatever other tests are running.
    pub(crate) fn short() -> Result<Self> {
        Ok(Self {
            seed: seed_or(1)?,
            workers: 4,
            faults_per_worker: 4,
            jobs: 1000,
            jobs_per_second: 150,
            slack: Duration::from_secs(1),
        })
    }

    fn long() -> Result<Self> {
        Ok(Self {
            seed: seed_or(fastrand::u32(..).into())?,
            workers: 8,
            faults_per_worker: 64,
            jobs: 100_000,
            jobs_per_second: 800,
            slack: Duration::from_millis(250),
        })
    }
}

fn seed_or(default: u64) -> Result<u64> {
    match env::var(SEED) {
        Err(VarError::NotPresent) => Ok(default),
        seed => seed?.parse().with_context(|| format!("{SEED} must be a whole number")),
    }
}

/// Plays the role that the environment gives this process, if it gives one.
pub(crate) fn play_role<B: Backend>() -> Option<ExitCode> {
    let result = match env::var_os(ROLE)?.to_str() {
        Some("worker") => worker::main::<B>(),
        Some("long") => long::<B>(),
        _ => Err(anyhow::anyhow!("set {ROLE} to `long`, or leave it unset")),
    };
    Some(
        result
            .inspect_err(|e| eprintln!("{e:?}"))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
    )
}

#[tokio::main(worker_threads = 2)]
async fn long<B: Backend>() -> Result<()> {
    let plan = Plan::long()?;
    println!("seed {}", plan.seed);
    println!("{}", run(&Fixture::new::<B>(true).await?, plan).await?);
    Ok(())
}

/// Runs a soak and returns its figures. A failure keeps the logs, and says where.
pub(crate) async fn run(fixture: &Fixture, plan: Plan) -> Result<String> {
    // Removed only on success, so that the logs also outlive a case that is ended for hanging.
    let folder = tempfile::Builder::new().prefix("winddown-soak-").tempdir()?.keep();
    let checked = async {
        let evidence = drive::run(fixture, plan, &folder).await?;
        let violations = check::all(&evidence);
        let figures = figures::describe(&evidence);
        if violations.is_empty() {
            return Ok(figures);
        }
        let texts: Vec<_> = violations.iter().map(|found| found.explain(&evidence)).collect();
        std::fs::write(folder.join("violations.txt"), texts.join("\n"))?;
        let shown = texts[..texts.len().min(VIOLATIONS_SHOWN)].join("\n");
        bail!("{figures}\n{} violations, all in violations.txt:\n{shown}", texts.len())
    };
    let figures = checked.await.with_context(|| {
        format!("the soak failed with {SEED}={}; its logs are in {}", plan.seed, folder.display())
    })?;
    std::fs::remove_dir_all(folder)?;
    Ok(figures)
}
