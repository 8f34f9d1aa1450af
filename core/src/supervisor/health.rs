use std::fmt;
use std::time::Duration;

use crate::stop::Phase;

/// How a supervisor and its workers are doing, for liveness and readiness probes. Reading it makes
/// no call to the store. Its `Display` form is one line that is safe to show to anyone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub(super) phase: Phase,
    pub(super) runtime_blocked: bool,
    pub(super) store_error: Option<String>,
    pub(super) quiet: bool,
    pub(super) stop_cost: Duration,
}

impl Health {
    /// False while the application's runtime has taken over two seconds to start a new task. A store
    /// outage does not count, since a restart would not cure it.
    pub fn is_live(&self) -> bool {
        !self.runtime_blocked
    }

    /// True while it is live and running, and each worker's last calls to its store succeeded.
    pub fn is_ready(&self) -> bool {
        self.is_live() && self.phase == Phase::Running && self.store_error.is_none()
    }

    /// The phase.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Why a worker cannot use its store. It may name the store's host and user.
    pub fn store_error(&self) -> Option<&str> {
        self.store_error.as_deref()
    }

    /// Whether its workers are [quiet](crate::Stopper::quiet). That does not make it unready.
    pub fn is_quiet(&self) -> bool {
        self.quiet
    }

    /// The work that its workers would throw away if their jobs were cut short now. It is the sum, over the running
    /// jobs, of the time since each began or last saved a checkpoint or a step. It is up to half a second old.
    pub fn stop_cost(&self) -> Duration {
        self.stop_cost
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.phase)?;
        if self.quiet {
            f.write_str("; quiet")?;
        }
        if self.runtime_blocked {
            f.write_str("; the runtime is blocked")?;
        }
        self.store_error.iter().try_for_each(|_| f.write_str("; the store is unavailable"))
    }
}
