use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::health::Health;
use crate::id::JobId;
use crate::log::Log;
use crate::stop::{JobReport, StopPolicy, StopReport, StopState};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const BLOCKED_AFTER: Duration = Duration::from_secs(2);

/// What a running supervisor shares with its services and its stoppers.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) stop: StopState,
    pub(crate) application: tokio::runtime::Handle,
    pub(crate) log: Log,
    /// Workers keep this current all through the stop, so the report never has to wait for them.
    pub(crate) jobs: Mutex<BTreeMap<JobId, JobReport>>,
    pub(crate) signs: Mutex<Signs>,
    /// Whether its workers are to claim nothing.
    pub(crate) quiet: watch::Sender<bool>,
    pub(super) report: watch::Sender<Option<StopReport>>,
}

/// What the health is read from.
#[derive(Debug, Default)]
pub(crate) struct Signs {
    /// When the probe that is still waiting for the application's runtime was spawned.
    pub(super) probed_at: Option<Instant>,
    /// The calls that are failing, by worker and name.
    pub(crate) failing: BTreeMap<(u64, &'static str), String>,
    /// The work that a stop would throw away, by worker.
    pub(crate) stop_costs: BTreeMap<u64, Duration>,
}

impl Shared {
    /// The present runtime is taken for the application's.
    pub(crate) fn new(policy: StopPolicy, log: Log) -> Self {
        Self {
            stop: StopState::new(policy),
            application: tokio::runtime::Handle::current(),
            log,
            jobs: Mutex::default(),
            signs: Mutex::default(),
            quiet: watch::Sender::new(false),
            report: watch::Sender::new(None),
        }
    }

    pub(super) fn health(&self) -> Health {
        let signs = self.signs.lock();
        Health {
            phase: self.stop.phase(),
            runtime_blocked: signs.probed_at.is_some_and(|at| at.elapsed() > BLOCKED_AFTER),
            store_error: signs.failing.values().next().cloned(),
            quiet: *self.quiet.borrow(),
            stop_cost: signs.stop_costs.values().sum(),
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
