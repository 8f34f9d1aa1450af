//! What a test queue does on its own store, whose clock and jobs it can reach.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::Instant;
use winddown_core::store::{ClaimedJob, Token, millis};
use winddown_core::{JobId, JobState, WorkerId};

use crate::reference::MemoryStore;

/// A store whose time begins at `time`, and then is tokio's plus what has been `skipped`.
pub(super) fn store(time: SystemTime, skipped: watch::Receiver<Duration>) -> Arc<MemoryStore> {
    let start = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let (began, latest) = (Instant::now(), AtomicI64::new(0));
    Arc::new(MemoryStore::new(move || {
        let now = millis(start.saturating_add(began.elapsed()).saturating_add(*skipped.borrow()));
        // A thread outside a paused runtime reads another time, and the store's may not go back.
        latest.fetch_max(now, Ordering::Relaxed).max(now)
    }))
}

/// Claims a job that is ready or scheduled, whatever its queue's settings.
pub(super) fn claim(store: &MemoryStore, worker: WorkerId, id: JobId) -> Option<ClaimedJob> {
    store.with(|state, now| {
        let job = state.jobs.get_mut(&id)?;
        if !matches!(job.state(now), JobState::Ready | JobState::Scheduled) {
            return None;
        }
        job.stored.state = JobState::Running;
        job.stored.due_at = job.stored.due_at.min(now);
        job.held = Some((Token { worker, exchange: 0 }, now));
        job.marks.clear();
        job.claimed()
    })
}
