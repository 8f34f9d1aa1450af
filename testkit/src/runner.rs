use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use libtest_mimic::{Arguments, Trial};

use crate::backend::{Backend, Fixture};
use crate::cases::{self, Case};

/// Ends a case that hangs. It is far above what any case needs.
const CASE_LIMIT: Duration = Duration::from_secs(120);

/// Runs the suite against `B`, with the standard harness's command line.
/// [`conformance!`](crate::conformance) calls this.
pub fn main<B: Backend>() -> ExitCode {
    let trials = cases::all().into_iter().map(|case| {
        let test = move || run::<B>(&case).map_err(|error| format!("{error:?}").into());
        Trial::test(case.name(), test)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

/// Runs one case on a runtime and a store of its own.
pub(crate) fn run<B: Backend>(case: &Case) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        let fixture = Fixture::new::<B>(case.alone).await?;
        let outcome = tokio::time::timeout(CASE_LIMIT, (case.run)(&fixture)).await;
        outcome.context("the case did not end")?
    });
    // Some cases leave a thread blocked on purpose.
    runtime.shutdown_background();
    result
}
