//! Leaves an account of the stop in the store.

use std::time::{Duration, Instant, SystemTime};

use super::observer::Need;
use super::state::Control;
use crate::client::StoredStop;
use crate::id::WorkerId;
use crate::retry::within;
use crate::stop::Phase;
use crate::store::WorkerStore;
use crate::text::clean;
use crate::time::{millis, unix_ms};

const KEEP: usize = 1000;

/// Makes one call, if the stop has met a running job.
pub(super) async fn add(control: &Control, store: &dyn WorkerStore, id: WorkerId, limit: Duration) {
    let (kinds, machine) = (control.runs.borrow_mut().costs.take(), control.shared.stop.machine());
    let Some(cause) = machine.cause().filter(|_| !kinds.is_empty()) else { return };
    let took = millis(machine.latest_entry(Phase::Draining).unwrap_or_else(Instant::now).elapsed());
    let stop = StoredStop {
        id: id.to_string(),
        worker: control.settings.name(),
        version: control.settings.details.version.clone(),
        cause: clean(cause),
        began_at: unix_ms(SystemTime::now()) + control.store_lead.get() - took,
        took_ms: took.unsigned_abs(),
        kinds,
    };
    let added = within(limit, store.add_stop(&serde_json::json!(stop).to_string(), KEEP)).await;
    control.observer.call("add the stop", Need::Upkeep, added);
}
