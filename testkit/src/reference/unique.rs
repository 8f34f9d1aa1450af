//! Unique keys and their holders.

use winddown_core::JobId;
use winddown_core::store::{UniqueKey, UnixMs};

use super::state::{Hold, State, after};

impl State {
    pub(crate) fn holder(&self, key: &str, now: UnixMs) -> Option<JobId> {
        self.holds.get(key).filter(|hold| !hold.has_lapsed(now)).map(|hold| hold.holder)
    }

    pub(super) fn take_unique_key(&mut self, unique: &UniqueKey, holder: JobId, now: UnixMs) {
        let until = unique.window.map(|window| after(now, window));
        self.holds.insert(unique.key.clone(), Hold { holder, until });
    }

    /// Does nothing if the key has a window, or another job has taken it over.
    pub(super) fn free_unique_key(&mut self, id: JobId) {
        let Some(unique) = self.jobs.get(&id).and_then(|job| job.unique.as_ref()) else { return };
        if unique.window.is_none() && self.holds.get(&unique.key).is_some_and(|h| h.holder == id) {
            self.holds.remove(&unique.key);
        }
    }
}
