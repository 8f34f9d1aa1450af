//! Adds the counts of runs' ends to the store's minutes away from the jobs' path.

use std::time::{Duration, SystemTime};

use super::observer::Need;
use super::state::Control;
use crate::retry::within;
use crate::store::WorkerStore;
use crate::time::{UnixMs, unix_ms};

/// It divides a minute, so that a steady rate gives level minutes.
pub(super) const INTERVAL: Duration = Duration::from_secs(10);
/// Sooner, so that a new worker shows at once.
pub(super) const FIRST: Duration = Duration::from_secs(2);
/// Short, because a rescue may be waiting behind the call.
pub(super) const CALL_LIMIT: Duration = Duration::from_secs(1);
const MINUTE: UnixMs = 60_000;
const KEEP: UnixMs = 24 * 60 * MINUTE;

pub(super) fn set_store_time(control: &Control, now: UnixMs) {
    control.store_lead.set(now - unix_ms(SystemTime::now()));
}

/// Makes one call, if any run has ended. A call that failed may still have happened, so its numbers
/// are dropped rather than added twice.
pub(super) async fn add(control: &Control, store: &dyn WorkerStore, limit: Duration) {
    let mut queues = control.runs.borrow_mut().take_ends();
    if queues.is_empty() {
        return;
    }
    let minute = (unix_ms(SystemTime::now()) + control.store_lead.get()) / MINUTE * MINUTE;
    queues.iter_mut().for_each(|ends| ends.minute = minute);
    let added = within(limit, store.add_throughput(queues.into(), minute - KEEP)).await;
    control.observer.call("throughput", Need::Upkeep, added);
}
