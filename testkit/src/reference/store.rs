use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use async_trait::async_trait;
use tokio::sync::watch;
use winddown_core::store::{
    Count, Exchange, Heartbeat, JobStore, NewJob, Orphan, Refusals, Reply, Settlement, StoredJob,
    UnixMs, WorkerId, WorkerInfo, WorkerStore, millis,
};
use winddown_core::{JobId, Result};

use super::State;

/// A [`State`] behind a lock, on the system's clock. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct MemoryStore {
    state: Arc<Mutex<State>>,
    arrivals: watch::Sender<u64>,
}

impl MemoryStore {
    /// Makes one atomic change at the present time, and wakes the workers if it put a job in line.
    pub(crate) fn with<T>(&self, change: impl FnOnce(&mut State, UnixMs) -> T) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let now = millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let before = state.arrivals;
        let result = change(&mut state, now);
        if state.arrivals != before {
            self.arrivals.send_replace(state.arrivals);
        }
        result
    }
}

#[async_trait]
impl JobStore for MemoryStore {
    async fn enqueue(&self, jobs: Arc<[NewJob]>) -> Result<()> {
        self.with(|state, now| state.enqueue(&jobs, now));
        Ok(())
    }

    async fn job(&self, id: JobId) -> Result<Option<StoredJob>> {
        Ok(self.with(|state, now| state.job(id, now)))
    }

    async fn counts(&self) -> Result<Vec<Count>> {
        Ok(self.with(|state, now| state.counts(now)))
    }

    async fn join(&self, worker: Arc<WorkerInfo>) -> Result<Box<dyn WorkerStore>> {
        let seen = AtomicU64::new(*self.arrivals.borrow());
        self.with(|state, now| state.join(&worker, now));
        Ok(Box::new(MemoryWorker { store: self.clone(), id: worker.id, seen }))
    }
}

struct MemoryWorker {
    store: MemoryStore,
    id: WorkerId,
    /// The count of arrivals when `wait` last resolved.
    seen: AtomicU64,
}

#[async_trait]
impl WorkerStore for MemoryWorker {
    async fn heartbeat(&self, stopping: bool) -> Result<Heartbeat> {
        Ok(self.store.with(|state, now| state.heartbeat(self.id, stopping, now)))
    }

    async fn exchange(&self, exchange: Arc<Exchange>) -> Result<Reply> {
        Ok(self.store.with(|state, now| state.exchange(self.id, &exchange, now)))
    }

    async fn wait(&self) {
        let risen = |arrivals: &u64| self.seen.swap(*arrivals, Ordering::Relaxed) != *arrivals;
        // The channel cannot close, because this handle owns a sender.
        _ = self.store.arrivals.subscribe().wait_for(risen).await;
    }

    async fn leave(&self, limit: usize) -> Result<Vec<Orphan>> {
        Ok(self.store.with(|state, _| state.leave(self.id, limit)))
    }

    async fn rescue(&self, expired_before: Option<UnixMs>, limit: usize) -> Result<Vec<Orphan>> {
        Ok(self.store.with(|state, _| state.rescue(expired_before, limit)))
    }

    async fn settle(&self, settlements: Arc<[Settlement]>) -> Result<Refusals> {
        Ok(self.store.with(|state, now| state.settle(&settlements, now)))
    }

    async fn prune(&self, limit: usize) -> Result<usize> {
        Ok(self.store.with(|state, now| state.prune(limit, now)))
    }
}
