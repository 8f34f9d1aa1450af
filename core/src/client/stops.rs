//! What recent stops have cost.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::connection::Client;
use crate::error::Result;
use crate::stop::StopPolicy;
use crate::text::unreadable;
use crate::time::{UnixMs, system_time};

/// The stored form of one worker's stop.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredStop {
    /// It makes the text differ from every other.
    pub(crate) id: String,
    pub(crate) worker: String,
    pub(crate) version: String,
    pub(crate) cause: String,
    pub(crate) began_at: UnixMs,
    pub(crate) took_ms: u64,
    pub(crate) kinds: BTreeMap<String, KindCost>,
}

/// What one stop did to the runs of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KindCost {
    pub(crate) lost_ms: u64,
    pub(crate) cut_short: u64,
    pub(crate) gave_way: u64,
    pub(crate) finished: u64,
    /// The soft stop timeout that those which were cut short would have needed.
    pub(crate) needed_ms: u64,
    /// Whether it is not known of one of them.
    pub(crate) needed_more: bool,
}

impl KindCost {
    pub(crate) fn add(&mut self, other: Self) {
        self.lost_ms = self.lost_ms.saturating_add(other.lost_ms);
        self.cut_short = self.cut_short.saturating_add(other.cut_short);
        self.gave_way = self.gave_way.saturating_add(other.gave_way);
        self.finished = self.finished.saturating_add(other.finished);
        self.needed_ms = self.needed_ms.max(other.needed_ms);
        self.needed_more |= other.needed_more;
    }
}

/// The latest stops, and what they cost.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stops {
    /// Newest first.
    pub recent: Vec<StopRecord>,
    /// Their sums for each version and kind. Those of the version that stopped last come first, and then the most costly.
    pub costs: Vec<StopCost>,
}

/// The stop of one worker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StopRecord {
    /// Its host and process id.
    pub worker_name: String,
    /// Its [version](crate::WorkerBuilder::version).
    pub version: String,
    /// What began the stop, in words. Of a damaged record, it says what is wrong.
    pub cause: String,
    /// When it began, by the store's clock.
    pub began_at: SystemTime,
    /// How long it was until the worker had left the store.
    pub took: Duration,
    /// How many runs were cut short.
    pub cut_short: u64,
    /// The [work](crate::Health::stop_cost) that must be done again.
    pub lost: Duration,
}

/// What stops did to the jobs of one kind, on the workers of one version.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StopCost {
    /// The workers' [version](crate::WorkerBuilder::version).
    pub version: String,
    /// The kind. A stop names its 20 most costly kinds, and sums up the others under an empty name.
    pub kind: String,
    /// The runs that came to their own end in time.
    pub finished: u64,
    /// The runs that went back before they were cancelled, as between two [steps](crate::Context::step).
    pub gave_way: u64,
    /// The runs that were still going when the soft stop timeout was over, and went back.
    pub cut_short: u64,
    /// The [work](crate::Health::stop_cost) of those two sorts that must be done again.
    pub lost: Duration,
    /// The [grace period](StopPolicy::within), in whole seconds, in which the runs that were cut short would have
    /// finished, or finished their steps. It goes by the times that their workers had seen such work take.
    pub grace_needed: Option<Duration>,
    /// Whether a longer one may be needed, since a run had already taken longer than its worker knew of.
    pub needs_more: bool,
}

impl Client {
    /// Reads the last 1,000 stops in which a worker had a job running. A worker that was killed, or could not reach the
    /// store before its deadline, leaves no record. Cancel safe.
    pub async fn stops(&self) -> Result<Stops> {
        let (mut recent, mut sums) = (Vec::new(), BTreeMap::<_, KindCost>::new());
        let mut places = BTreeMap::new();
        for text in self.call(|| self.store.stops()).await? {
            let stop = serde_json::from_str(&text).unwrap_or_else(|error| StoredStop {
                cause: unreadable("record", error),
                ..StoredStop::default()
            });
            let (mut all, place) =
                (KindCost::default(), *places.entry(stop.version.clone()).or_insert(recent.len()));
            for (kind, cost) in stop.kinds {
                sums.entry((place, stop.version.clone(), kind)).or_default().add(cost);
                all.add(cost);
            }
            recent.push(StopRecord {
                worker_name: stop.worker,
                version: stop.version,
                cause: stop.cause,
                began_at: system_time(stop.began_at),
                took: Duration::from_millis(stop.took_ms),
                cut_short: all.cut_short,
                lost: Duration::from_millis(all.lost_ms),
            });
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|&((place, ..), sum)| (place, std::cmp::Reverse(sum)));
        let costs = sums.into_iter().map(|((_, version, kind), sum)| cost(version, kind, sum));
        Ok(Stops { recent, costs: costs.collect() })
    }
}

fn cost(version: String, kind: String, sum: KindCost) -> StopCost {
    let KindCost { lost_ms, cut_short, gave_way, finished, needed_ms, needed_more } = sum;
    let grace = StopPolicy::grace_for(Duration::from_millis(needed_ms));
    let grace_needed = (cut_short > 0).then(|| Duration::from_secs_f64(grace.as_secs_f64().ceil()));
    let (lost, needs_more) = (Duration::from_millis(lost_ms), needed_more);
    StopCost { version, kind, finished, gave_way, cut_short, lost, grace_needed, needs_more }
}
