//! Enqueueing the ticks of schedules. One that is damaged, locked or rejected is stepped over.

use std::sync::Arc;
use std::time::Instant;

use super::observer::Need;
use super::state::Control;
use super::uptime::Uptime;
use crate::client::{firing, set_back};
use crate::error::Result;
use crate::retry::{UPKEEP_LIMIT, within};
use crate::store::{Firing, Schedule, WorkerStore};
use crate::time::{LAST_TIME, UnixMs};

const BATCH: usize = 32;

/// Fires a batch of the schedules that are due, and returns when to look again. `None` leaves that
/// to the next heartbeat, so that a schedule that cannot fire makes no busy loop.
///
/// `earliest` is the first tick that the last heartbeat knew of. A schedule that has been set back
/// since then must wait for a heartbeat that has read the new time.
pub(super) async fn fire_due(
    control: &Control,
    store: &dyn WorkerStore,
    uptime: Uptime,
    earliest: UnixMs,
) -> Result<Option<UnixMs>> {
    let now = uptime.last.at_least(Instant::now());
    // Looking ahead finds the ticks that come before the next heartbeat does.
    let mut pages = Pages { store, after: Some((earliest, String::new())), by: now + 1000 };
    while let Some(page) = pages.next().await? {
        let (mut next, mut fired) = (None, false);
        for schedule in page {
            if schedule.next_at > now {
                next = next.or(Some(schedule.next_at));
            } else if let Some(firing) = control.observer.call(
                "tick",
                Need::Upkeep,
                firing(schedule, uptime.working_since, now),
            ) {
                fired |= fire(control, store, firing).await?;
            }
        }
        if fired {
            control.update(|runs, _| runs.wake_all());
            return Ok(Some(now));
        }
        if next.is_some() {
            return Ok(next);
        }
    }
    Ok(None)
}

/// Brings back the schedules that last ticked by a clock that was ahead. Returns whether all came.
pub(super) async fn set_all_back(
    control: &Control,
    store: &dyn WorkerStore,
    uptime: Uptime,
) -> Result<bool> {
    let mut pages = Pages { store, after: Some((uptime.last.now, String::new())), by: LAST_TIME };
    let mut all = true;
    while let Some(page) = pages.next().await? {
        let now = uptime.last.at_most(Instant::now());
        for firing in page.into_iter().filter_map(|schedule| set_back(schedule, now)) {
            let schedule = firing.schedule.name.clone();
            let moved = fire(control, store, firing).await?;
            all &= moved;
            if moved {
                control.shared.log.emit(move || {
                    tracing::warn!(
                        schedule,
                        "the clock was set back; the schedule goes on from now"
                    );
                });
            }
        }
    }
    Ok(all)
}

async fn fire(control: &Control, store: &dyn WorkerStore, firing: Firing) -> Result<bool> {
    match within(UPKEEP_LIMIT, store.fire(Arc::new(firing))).await {
        Err(error) if !error.is_rejection() => Err(error),
        fired => Ok(control.observer.call("tick", Need::Upkeep, fired) == Some(true)),
    }
}

struct Pages<'a> {
    store: &'a dyn WorkerStore,
    /// `None` after the last page.
    after: Option<(UnixMs, String)>,
    by: UnixMs,
}

impl Pages<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Schedule>>> {
        let Some((time, name)) = self.after.take() else { return Ok(None) };
        let read = self.store.due_schedules(Some((time, &name)), self.by, BATCH);
        let page = within(UPKEEP_LIMIT, read).await?;
        self.after = page.get(BATCH - 1).map(|last| (last.next_at, last.name.clone()));
        Ok(Some(page))
    }
}
