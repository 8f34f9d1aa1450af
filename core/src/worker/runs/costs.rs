//! What a stop would cost now, and what the one that is under way has cost.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::gauge;
use parking_lot::Mutex;

use super::state::{Runs, Stage};
use crate::client::KindCost;
use crate::run::Run;
use crate::stop::{Fate, Phase};
use crate::supervisor::Shared;
use crate::time::millis;

const INTERVAL: Duration = Duration::from_millis(500);
/// The most kinds that the account of a stop names.
const MOST_KINDS: usize = 20;

/// That of all the workers of this process, since they share the gauge.
static OF_ALL: Mutex<Duration> = Mutex::new(Duration::ZERO);

pub(in crate::worker) struct Costs {
    shared: Arc<Shared>,
    /// Tells this worker from the others of its supervisor.
    id: u64,
    metrics: bool,
    /// The work that a stop would throw away.
    pub(in crate::worker) now: Duration,
    measured_at: Option<Instant>,
    by_kind: BTreeMap<String, KindCost>,
}

impl Costs {
    pub(super) fn new(shared: Arc<Shared>, metrics: bool) -> Self {
        let (now, measured_at, by_kind) = Default::default();
        Self { shared, id: fastrand::u64(..), metrics, now, measured_at, by_kind }
    }

    fn set(&mut self, cost: Duration) {
        let before = std::mem::replace(&mut self.now, cost);
        self.shared.signs.lock().stop_costs.insert(self.id, cost);
        if self.metrics {
            let mut all = OF_ALL.lock();
            *all = all.saturating_sub(before) + cost;
            gauge!("winddown_stop_cost_seconds").set(*all);
        }
    }

    /// For a run that has ended during the stop.
    pub(super) fn ended(&mut self, run: &Run, fate: Fate, phase: Phase) {
        let (now, mut cost) = (Instant::now(), KindCost::default());
        let ms = |time| millis(time).unsigned_abs();
        match fate {
            Fate::Unstarted | Fate::Undecodable | Fate::Cancelled => return,
            Fate::Completed | Fate::Failed | Fate::Snoozed | Fate::Parked => cost.finished = 1,
            Fate::Interrupted | Fate::Abandoned if phase == Phase::Draining => {
                (cost.gave_way, cost.lost_ms) = (1, ms(run.stop_cost(now)));
            }
            Fate::Interrupted | Fate::Abandoned => {
                let began = self.shared.stop.latest_entry(Phase::Draining).unwrap_or(now);
                let end = run.usual_end(now);
                (cost.cut_short, cost.lost_ms) = (1, ms(run.stop_cost(now)));
                (cost.needed_ms, cost.needed_more) =
                    (ms(end.unwrap_or(now) - began), end.is_none());
            }
        }
        self.by_kind.entry(run.claim.kind.clone()).or_default().add(cost);
    }

    /// What the stop has done to the most costly kinds, and under an empty name, to the others.
    pub(in crate::worker) fn take(&mut self) -> BTreeMap<String, KindCost> {
        let mut all = Vec::from_iter(std::mem::take(&mut self.by_kind));
        all.sort_by_key(|&(_, cost)| std::cmp::Reverse(cost));
        let mut kinds = BTreeMap::<_, KindCost>::new();
        for (place, (kind, cost)) in all.into_iter().enumerate() {
            kinds
                .entry(if place < MOST_KINDS { kind } else { String::new() })
                .or_default()
                .add(cost);
        }
        kinds
    }
}

impl Drop for Costs {
    fn drop(&mut self) {
        self.set(Duration::ZERO);
    }
}

impl Runs {
    /// An idle worker sets no timer for it, and nor does the test queue's, whose time may jump by days.
    pub(super) fn measure_at(&self) -> Option<Instant> {
        let may_change = !self.entries.is_empty() || !self.costs.now.is_zero();
        self.costs.measured_at.filter(|_| may_change && self.costs.metrics).map(|at| at + INTERVAL)
    }

    pub(super) fn measure_cost(&mut self, now: Instant) {
        if self.costs.measured_at.is_none_or(|at| at + INTERVAL <= now) {
            let running = self.entries.values().filter(|entry| entry.stage <= Stage::Blocked);
            let cost = running.map(|entry| entry.run.stop_cost(now)).sum();
            self.costs.measured_at = Some(now);
            self.costs.set(cost);
        }
    }
}
