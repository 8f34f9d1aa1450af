//! Work that any worker does for all: rescuing orphans, enqueueing the ticks of schedules, and
//! pruning old jobs, in bounded batches. It also adds this worker's throughput.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout_at;

use super::heartbeat::Beat;
use super::observer::Need;
use super::state::Control;
use super::throughput;
use crate::client::firing;
use crate::error::{CancelReason, Result};
use crate::retry::within;
use crate::run::{End, Ended};
use crate::stop::Phase;
use crate::store::{Orphan, Settlement, WorkerStore};
use crate::time::UnixMs;

pub(super) const ORPHAN_BATCH: usize = 500;
const PRUNE_BATCH: usize = 1000;
const SCHEDULE_BATCH: usize = 32;
const CALL_LIMIT: Duration = Duration::from_secs(10);

/// Rescues after each heartbeat, ticks on time and prunes now and then, until the stop begins.
pub(super) async fn run(
    control: &Control,
    store: &dyn WorkerStore,
    mut beats: watch::Receiver<Option<Beat>>,
) -> Infallible {
    let (observer, retention) = (&control.observer, control.settings.retention);
    let shortest = retention.completed.min(retention.failed);
    let prune_interval = shortest.clamp(Duration::from_secs(1), Duration::from_secs(30));
    let (mut prune_at, mut beat) = (Instant::now(), None::<Beat>);
    let (mut working_since, mut add_at) = (None, Instant::now() + throughput::FIRST);
    while control.shared.stop.phase() < Phase::Draining {
        let wake_at = beat.and_then(Beat::tick_at).map_or(prune_at, |at| at.min(prune_at));
        if timeout_at(wake_at.min(add_at).into(), beats.changed()).await.is_ok() {
            beat = *beats.borrow();
            working_since = working_since.or(beat.map(Beat::store_time));
            beat.inspect(|beat| throughput::set_store_time(control, beat.store_time()));
            let cutoff = beat.and_then(|beat| beat.expired_before);
            observer.call("rescue", Need::Upkeep, rescue(control, store, cutoff).await);
        }
        if let Some(beat) = &mut beat
            && beat.next_tick.is_some_and(|tick| tick <= beat.store_time())
        {
            let ticked =
                fire_schedules(control, store, working_since.unwrap_or(0), beat.store_time()).await;
            beat.next_tick = observer.call("tick", Need::Upkeep, ticked).flatten();
        }
        if Instant::now() >= add_at {
            add_at = Instant::now() + throughput::INTERVAL;
            throughput::add(control, store, throughput::CALL_LIMIT).await;
        }
        let began = Instant::now();
        if began >= prune_at {
            let pruned = within(CALL_LIMIT, store.prune(PRUNE_BATCH)).await;
            // With a backlog, pause as long as the batch took, which leaves room for other calls.
            let more = observer.call("prune", Need::Upkeep, pruned) >= Some(PRUNE_BATCH);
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
        let orphans = within(
            CALL_LIMIT,
            store.rescue(cutoff.map(crate::store::Expired::before), ORPHAN_BATCH),
        )
        .await?;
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
            if !refused.contains(&settlement.job) {
                control.observer.rescued(orphan, settlement);
            }
        }
        control.update(|runs, _| runs.wake_all());
    }
}

/// Fires a batch of the schedules that are due, and returns when to look again. `None` leaves that
/// to the next heartbeat, so that a schedule that is locked or unreadable makes no busy loop.
async fn fire_schedules(
    control: &Control,
    store: &dyn WorkerStore,
    working_since: UnixMs,
    now: UnixMs,
) -> Result<Option<UnixMs>> {
    // Looking ahead finds the ticks that come before the next heartbeat does.
    let (mut next, mut fired) = (None, false);
    for schedule in
        within(CALL_LIMIT, store.due_schedules(None, now + 1000, SCHEDULE_BATCH)).await?
    {
        if schedule.next_at > now {
            next = next.or(Some(schedule.next_at));
        } else if let Some(firing) =
            control.observer.call("tick", Need::Upkeep, firing(schedule, working_since, now))
        {
            fired |= within(CALL_LIMIT, store.fire(Arc::new(firing))).await?;
        }
    }
    if fired {
        control.update(|runs, _| runs.wake_all());
    }
    Ok(if fired { Some(now) } else { next })
}

pub(super) fn settlements(
    control: &Control,
    orphans: &[Orphan],
    end: impl Fn(&Orphan) -> End,
) -> Arc<[Settlement]> {
    let settle = |orphan: &Orphan| {
        let (claim, worker) = (&orphan.claim, &orphan.worker_name);
        let policy = control.settings.options(claim, &control.shared.log).policy;
        Ended { claim, policy, worker, duration: None, advanced: false, end: end(orphan) }
            .settlement(control.settings.retention)
    };
    orphans.iter().map(settle).collect()
}
