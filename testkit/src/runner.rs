use std::process::ExitCode;

use anyhow::{Context, Result};
use libtest_mimic::{Arguments, Trial};
use tokio::sync::RwLock;

use crate::backend::{Backend, Fixture};
use crate::cases::rig::{ms, size};
use crate::cases::{self, Case};

/// A timed case has this to itself, and the others share it.
static MACHINE: RwLock<()> = RwLock::const_new(());

/// Runs the suite against `B`, with the standard harness's command line.
/// [`conformance!`](crate::conformance) calls this.
pub fn main<B: Backend>() -> ExitCode {
    #[cfg(unix)]
    if let Some(exit) = crate::soak::play_role::<B>() {
        return exit;
    }
    #[cfg(unix)]
    if let Some(code) = cases::process::main_if_worker::<B>() {
        return code;
    }
    let mut arguments = Arguments::from_args();
    // Cases mostly wait, so more of them than there are cores can run at once.
    arguments.test_threads.get_or_insert(4);
    let mut cases = cases::all();
    // Last, so that the others need not pause for them.
    cases.sort_by_key(Case::is_timed);
    let trials = cases.into_iter().map(|case| {
        let test = move || {
            let _sole = case.is_timed().then(|| MACHINE.blocking_write());
            let _shared = (!case.is_timed()).then(|| MACHINE.blocking_read());
            run::<B>(&case).map_err(|error| format!("{error:?}").into())
        };
        Trial::test(case.name(), test)
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

/// Runs one case on a runtime and a store of its own.
pub(crate) fn run<B: Backend>(case: &Case) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        let fixture = Fixture::new::<B>(case.alone).await?;
        // Only a case that hangs comes near this.
        let outcome =
            tokio::time::timeout(size(ms(180_000), ms(3_600_000)), (case.run)(&fixture)).await;
        outcome.context("the case did not end")?
    });
    // Some cases leave a thread blocked on purpose.
    runtime.shutdown_background();
    result
}
