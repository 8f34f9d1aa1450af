use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::time::{Duration, Instant};

use super::Shared;
use crate::Phase;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const BLOCKED_AFTER: Duration = Duration::from_secs(2);

/// How a supervisor and its workers are doing, for liveness and readiness probes. Reading it makes
/// no call to the store. Its `Display` form is one line that is safe to show to anyone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    phase: Phase,
    runtime_blocked: bool,
    store_error: Option<String>,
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
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.phase)?;
        if self.runtime_blocked {
            f.write_str("; the runtime is blocked")?;
        }
        self.store_error.iter().try_for_each(|_| f.write_str("; the store is unavailable"))
    }
}

/// What the health is read from.
#[derive(Debug, Default)]
pub(crate) struct Signs {
    /// When the probe that is still waiting for the application's runtime was spawned.
    pub(super) probed_at: Option<Instant>,
    /// The calls that are failing, by worker and name.
    pub(crate) failing: BTreeMap<(u64, &'static str), String>,
}

impl Shared {
    pub(super) fn health(&self) -> Health {
        let signs = self.signs.lock();
        Health {
            phase: self.stop.phase(),
            runtime_blocked: signs.probed_at.is_some_and(|at| at.elapsed() > BLOCKED_AFTER),
            store_error: signs.failing.values().next().cloned(),
        }
    }

    pub(super) async fn probe_runtime(&self) -> Infallible {
        loop {
            self.signs.lock().probed_at = Some(Instant::now());
            drop(self.application.spawn(async {}).await);
            self.signs.lock().probed_at = None;
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }
}
