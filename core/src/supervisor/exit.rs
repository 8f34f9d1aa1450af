//! Ends the process, for `run_and_exit`.

use std::io::Write;
use std::sync::mpsc;
use std::time::Instant;

use tokio::sync::oneshot;

use super::shared::Shared;
use crate::error::{Error, Result, describe};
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

/// The thread that prints, flushes and exits, any of which can block on a full pipe.
///
/// It is started ahead. At the deadline, a busy machine may be too slow to start a thread, or refuse to.
pub(super) struct Exit(mpsc::SyncSender<(StopReport, oneshot::Receiver<()>)>);

impl Exit {
    pub(super) fn prepare(hook: BeforeExit) -> Result<Self> {
        let (exit, told) = mpsc::sync_channel(1);
        let exit = Self(exit);
        crate::thread::spawn("winddown-exit", move || {
            let Ok((report, flushed)) = told.recv() else { return };
            hook(&report);
            drop(flushed.blocking_recv());
            std::process::exit(report.exit_code().into())
        })?;
        Ok(exit)
    }

    /// Hands the report to the thread, and ends the process without it if it has not finished in time.
    pub(super) fn by_deadline(self, shared: &Shared, report: StopReport) -> ! {
        let code = report.exit_code().into();
        let told = self.0.send((report, shared.log.flushed()));
        if let (Ok(()), Some(closing)) = (told, shared.stop.latest_entry(Phase::Closing)) {
            let policy = shared.stop.policy();
            let deadline = closing + policy.close - policy.reserve() / 2;
            std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
        }
        signal_hook::low_level::exit(code)
    }
}
