//! Counts the ends of runs in memory, and adds them to the store's minutes away from the jobs' path.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant, SystemTime};

use super::control::Control;
use super::observer::Need;
use crate::retry::within;
use crate::store::{Throughput, UnixMs, WorkerStore, unix_ms};
use crate::{Fate, Phase};

/// It divides a minute, so that a steady rate gives level minutes.
pub(super) const INTERVAL: Duration = Duration::from_secs(10);
/// Sooner, so that a new worker shows at once.
pub(super) const FIRST: Duration = Duration::from_secs(2);
/// Short, because a rescue may be waiting behind the call.
pub(super) const CALL_LIMIT: Duration = Duration::from_secs(1);
const MINUTE: UnixMs = 60_000;
const KEEP: UnixMs = 24 * 60 * MINUTE;

/// The ends that the store has not been told of.
#[derive(Default)]
pub(super) struct Ends {
    /// At most one for each of the worker's queues.
    queues: RefCell<Vec<Throughput>>,
    /// How far the store's clock is ahead of this host's.
    lead: Cell<i64>,
}

impl Ends {
    pub(super) fn count(&self, queue: &str, fate: Fate) {
        let field: fn(&mut Throughput) -> &mut i64 = match fate {
            Fate::Completed => |ends| &mut ends.completed,
            Fate::Failed => |ends| &mut ends.failed,
            Fate::Interrupted | Fate::Abandoned => |ends| &mut ends.interrupted,
            Fate::Snoozed | Fate::Unstarted | Fate::Cancelled => return,
        };
        let mut queues = self.queues.borrow_mut();
        let index = queues.iter().position(|ends| ends.queue == queue).unwrap_or_else(|| {
            let queue = queue.to_owned();
            queues.push(Throughput { minute: 0, queue, completed: 0, failed: 0, interrupted: 0 });
            queues.len() - 1
        });
        *field(&mut queues[index]) += 1;
    }

    pub(super) fn set_store_time(&self, now: UnixMs) {
        self.lead.set(now - unix_ms(SystemTime::now()));
    }
}

/// Makes one call, if any run has ended. A call that failed may still have happened, so its numbers
/// are dropped rather than added twice.
pub(super) async fn add(control: &Control, store: &dyn WorkerStore, limit: Duration) {
    let ends = &control.observer.ends;
    let mut queues = ends.queues.take();
    if queues.is_empty() {
        return;
    }
    let minute = (unix_ms(SystemTime::now()) + ends.lead.get()) / MINUTE * MINUTE;
    queues.iter_mut().for_each(|ends| ends.minute = minute);
    let added = within(limit, store.add_throughput(queues.into(), minute - KEEP)).await;
    control.observer.call("throughput", Need::Upkeep, added);
}

/// The last call of a stop, once the jobs are back and the record is gone. It gets a tenth of the
/// close timeout at most, and is left out if the deadline is near.
pub(super) async fn add_last(control: &Control, store: &dyn WorkerStore) {
    let stop = &control.shared.stop;
    let limit = stop.policy().reserve();
    if stop.latest_entry(Phase::Stopped).is_some_and(|end| Instant::now() + limit * 3 < end) {
        add(control, store, limit).await;
    }
}
