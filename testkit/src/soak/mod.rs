//! The soak: worker processes run mixed jobs under a seeded schedule of faults, and a checker then
//! compares what they logged with what the store holds.
//!
//! `schedule` draws the faults and `drive` inflicts them, on each `process`. Inside one, `worker`
//! runs each `task` of the `mix`, of which some are a `flow`. A run's `guard` writes its `notes` to a
//! `log`, to which a `witness` adds the `claims`. `inspect` reads the store, and `evidence` gathers it
//! all for `check`. Beneath them all are the `plan`, each `sort` of fault, each `tenant`, each flow's
//! `script`, the `clock` and the `records`.
//!
//! A seed fixes the jobs and the faults, but not how they interleave.

mod check;
mod claims;
mod clock;
mod drive;
mod evidence;
mod figures;
mod flow;
mod guard;
mod inspect;
mod log;
mod mix;
mod notes;
mod plan;
mod process;
mod records;
mod schedule;
mod script;
mod sort;
mod task;
mod tenant;
mod witness;
mod worker;

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

pub(crate) use self::plan::Plan;
use self::plan::{ROLE, SEED, chosen_sorts};
pub(crate) use self::sort::{Sort, Sorts};
use crate::backend::{Backend, Fixture};

const VIOLATIONS_SHOWN: usize = 10;
/// Each is written with all the runs and notes of its job, and one fault can make many thousands.
const VIOLATIONS_KEPT: usize = 500;

/// Plays the role that the environment gives this process, if it gives one.
pub(crate) fn play_role<B: Backend>() -> Option<ExitCode> {
    let result = match env::var_os(ROLE)?.to_str() {
        Some("worker") => worker::main::<B>(),
        Some("short") => alone::<B>(Plan::short),
        Some("long") => alone::<B>(Plan::long),
        _ => Err(anyhow::anyhow!("set {ROLE} to `short` or `long`, or leave it unset")),
    };
    Some(
        result
            .inspect_err(|e| eprintln!("{e:?}"))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
    )
}

#[tokio::main(worker_threads = 2)]
async fn alone<B: Backend>(plan: fn(Sorts) -> Result<Plan>) -> Result<()> {
    let plan = plan(chosen_sorts()?)?;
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
            ensure!(
                figures::flows_ran(&evidence),
                "{figures}\nno flow was parked, or none got to its end"
            );
            return Ok(figures);
        }
        let texts: Vec<_> =
            violations.iter().take(VIOLATIONS_KEPT).map(|found| found.explain(&evidence)).collect();
        std::fs::write(folder.join("violations.txt"), texts.join("\n"))?;
        let shown = texts[..texts.len().min(VIOLATIONS_SHOWN)].join("\n");
        let rules = figures::tally(violations.iter().map(|found| format!("{:?}", found.rule)));
        bail!(
            "{figures}\nviolations, up to {VIOLATIONS_KEPT} of them in violations.txt: {rules}\n{shown}"
        )
    };
    let figures = checked.await.with_context(|| {
        format!("the soak failed with {SEED}={}; its logs are in {}", plan.seed, folder.display())
    })?;
    std::fs::remove_dir_all(folder)?;
    Ok(figures)
}
