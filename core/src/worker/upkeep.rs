//! Work that any worker does for all: rescuing orphans and pruning old jobs, in bounded batches.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout_at;

use super::control::Control;
use crate::retry::within;
use crate::run::{End, Ended};
use crate::store::{Next, Orphan, Settlement, UnixMs, WorkerStore};
use crate::{CancelReason, Phase, Result};

pub(super) const ORPHAN_BATCH: usize = 500;
const PRUNE_BATCH: usize = 1000;
const CALL_LIMIT: Duration = Duration::from_secs(10);

/// Rescues after each heartbeat and prunes now and then, until the stop begins.
pub(super) async fn run(
    control: &Control,
    store: &dyn WorkerStore,
    mut expired_before: watch::Receiver<Option<UnixMs>>,
) -> Infallible {
    let retention = control.settings.retention;
    let shortest = retention.completed.min(retention.failed);
    let prune_interval = shortest.clamp(Duration::from_secs(1), Duration::from_secs(30));
    let mut prune_at = Instant::now();
    while control.shared.stop.phase() < Phase::Draining {
        if timeout_at(prune_at.into(), expired_before.changed()).await.is_ok() {
            let cutoff = *expired_before.borrow();
            if let Err(error) = rescue(control, store, cutoff).await {
                control.faults.note("rescue", &error);
            }
        }
        let began = Instant::now();
        if began >= prune_at {
            let pruned = within(CALL_LIMIT, store.prune(PRUNE_BATCH)).await;
            let more = pruned.inspect_err(|error| control.faults.note("prune", error));
            // With a backlog, pause as long as the batch took, which leaves room for other calls.
            let more = more.is_ok_and(|pruned| pruned >= PRUNE_BATCH);
            prune_at = Instant::now() + if more { began.elapsed() } else { prune_interval };
        }
    }
    std::future::pending().await
}

async fn rescue(control: &Control, store: &dyn WorkerStore, cutoff: Option<UnixMs>) -> Result<()> {
    // A worker that was killed while stopping did not die of its jobs.
    let end = |orphan: &Orphan| match orphan.stopping {
        true => End::Interrupted(CancelReason::Stop),
        false => End::Crashed,
    };
    loop {
        let orphans = within(CALL_LIMIT, store.rescue(cutoff, ORPHAN_BATCH)).await?;
        if orphans.is_empty() {
            return Ok(());
        }
        let settlements = settlements(control, &orphans, end);
        let refusals = within(CALL_LIMIT, store.settle(Arc::clone(&settlements))).await?;
        let refused = [refusals.stale, refusals.locked].concat();
        if refused.len() >= orphans.len() {
            return Ok(());
        }
        for (orphan, settlement) in orphans.into_iter().zip(settlements.iter()) {
            let (id, failed) = (settlement.job, settlement.next != Next::Requeue);
            let (kind, worker) = (orphan.claim.kind, orphan.worker_name);
            if !refused.contains(&id) {
                control.shared.log.emit(move || match failed {
                    true => tracing::error!(%id, kind, worker, "job failed: at its crash limit"),
                    false => tracing::warn!(%id, kind, worker, "rescued a job from a dead worker"),
                });
            }
        }
        control.update(|runs, _| runs.wake_all());
    }
}

pub(super) fn settlements(
    control: &Control,
    orphans: &[Orphan],
    end: impl Fn(&Orphan) -> End,
) -> Arc<[Settlement]> {
    let settle = |orphan: &Orphan| {
        let (claim, worker) = (&orphan.claim, &orphan.worker_name);
        let policy = control.settings.policy(claim, &control.shared.log);
        Ended { claim, policy, worker, duration: None, advanced: false, end: end(orphan) }
            .settlement(control.settings.retention)
    };
    orphans.iter().map(settle).collect()
}
