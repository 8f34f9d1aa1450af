//! Ends the process, for `run_and_exit`.

use std::io::Write;
use std::time::Instant;

use super::shared::Shared;
use crate::error::{Error, describe};
use crate::stop::{Phase, StopReport};

pub(super) type BeforeExit = Box<dyn FnOnce(&StopReport) + Send>;

pub(super) fn print(report: &StopReport) {
    // With standard error closed there is nowhere left to say anything.
    drop(writeln!(std::io::stderr(), "winddown: {report}"));
}

pub(super) fn fail(error: &Error) -> ! {
    drop(writeln!(std::io::stderr(), "winddown: {}", describe(error)));
    std::process::exit(1)
}

/// Lets another thread print, flush and exit, any of which can block on a full pipe, and ends the
/// process without them if they have not finished in time.
pub(super) fn by_deadline(shared: &Shared, report: StopReport, hook: BeforeExit) -> ! {
    let (code, flushed) = (i32::from(report.exit_code()), shared.log.flushed());
    let tidy = crate::thread::spawn("winddown-exit", move || {
        hook(&report);
        drop(flushed.blocking_recv());
        std::process::exit(code)
    });
    if let (Ok(()), Some(closing)) = (tidy, shared.stop.latest_entry(Phase::Closing)) {
        let policy = shared.stop.policy();
        let deadline = closing + policy.close - policy.reserve() / 2;
        std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
    }
    signal_hook::low_level::exit(code)
}
