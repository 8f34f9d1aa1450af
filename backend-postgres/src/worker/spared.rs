//! The jobs that a worker's prunes pass over.
//!
//! A job whose removal is rejected gets a later expiry. If that write is rejected too, only the
//! worker can remember it.

use std::time::{Duration, Instant};

use winddown_core::JobId;

const MOST: usize = 10_000;
/// How long until they are all tried again.
const PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Spared {
    ids: Vec<JobId>,
    since: Option<Instant>,
}

impl Spared {
    pub(super) fn ids(&mut self) -> &[JobId] {
        if self.since.is_some_and(|since| since.elapsed() >= PAUSE) {
            *self = Self::default();
        }
        &self.ids
    }

    /// Returns how many it had no room for.
    pub(super) fn add(&mut self, ids: Vec<JobId>) -> usize {
        if !ids.is_empty() {
            self.since.get_or_insert_with(Instant::now);
        }
        self.ids.extend(ids);
        self.ids.drain(self.ids.len().min(MOST)..).count()
    }
}
