//! When a worker does the work that any does for all: rescuing orphans, enqueueing the ticks of
//! schedules, cancelling late jobs and pruning old ones. It also audits this worker, and tells of its
//! details and throughput.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout_at;

use super::details::Teller;
use super::heartbeat::Beat;
use super::observer::Need;
use super::proof::Proof;
use super::state::Control;
use super::{details, orphans, throughput, ticks};
use crate::error::Result;
use crate::id::WorkerId;
use crate::retry::{UPKEEP_LIMIT, within};
use crate::run::LATE_INTERVAL;
use crate::stop::Phase;
use crate::store::{Expired, WorkerStore};
use crate::time::UnixMs;

const BATCH: usize = 1000;
const LONGEST_UNAUDITED: Duration = Duration::from_secs(15);

/// Goes on until the stop begins.
pub(super) async fn run(
    control: &Control,
    store: &dyn WorkerStore,
    id: WorkerId,
    mut beats: watch::Receiver<Option<Beat>>,
) -> Infallible {
    let (observer, retention) = (&control.observer, control.settings.retention);
    let shortest = retention.completed.min(retention.failed);
    let prune_interval = shortest.clamp(Duration::from_secs(1), Duration::from_secs(30));
    let (mut prune_at, mut add_at) = (Instant::now(), Instant::now() + throughput::FIRST);
    let mut late_at = Instant::now();
    let (mut heard, mut tick) = (None::<Beat>, None::<UnixMs>);
    let mut duties = Duties {
        control,
        store,
        audited_at: Instant::now(),
        set_back_for: None,
        crowded: false,
        id,
        teller: Teller::new(control),
    };
    while control.shared.stop.phase() < Phase::Draining {
        let tick_at = heard.zip(tick).and_then(|(beat, tick)| beat.moment_of(tick));
        let wake_at = tick_at.map_or(prune_at, |at| at.min(prune_at));
        if timeout_at(wake_at.min(add_at).min(late_at).into(), beats.changed()).await.is_ok() {
            heard = *beats.borrow();
            if let Some(beat) = heard {
                tick = beat.next_tick;
                duties.after(beat).await;
            }
        }
        if let Some(beat @ Beat { uptime, next_tick: Some(earliest) }) = heard
            && tick.is_some_and(|tick| tick <= beat.store_time())
        {
            let ticked = ticks::fire_due(control, store, uptime, earliest).await;
            tick = observer.call("tick", Need::Upkeep, ticked).flatten();
        }
        if Instant::now() >= add_at {
            add_at = Instant::now() + throughput::INTERVAL;
            throughput::add(control, store, throughput::CALL_LIMIT).await;
        }
        if Instant::now() >= late_at {
            let call = store.cancel_late(retention.failed, BATCH);
            late_at = in_batches(control, "cancel late jobs", call, LATE_INTERVAL).await;
        }
        if Instant::now() >= prune_at {
            prune_at = in_batches(control, "prune", store.prune(BATCH), prune_interval).await;
        }
    }
    std::future::pending().await
}

/// Makes a call that deals with up to [`BATCH`] jobs, and returns when to make the next.
async fn in_batches(
    control: &Control,
    name: &'static str,
    call: impl Future<Output = Result<usize>>,
    interval: Duration,
) -> Instant {
    let began = Instant::now();
    let done = within(UPKEEP_LIMIT, call).await;
    // With a backlog, pause as long as the batch took, which leaves room for other calls.
    let more = control.observer.call(name, Need::Upkeep, done) >= Some(BATCH);
    Instant::now() + if more { began.elapsed() } else { interval }
}

/// What follows a heartbeat.
struct Duties<'a> {
    control: &'a Control,
    store: &'a dyn WorkerStore,
    audited_at: Instant,
    /// The start of the steady time in which the schedules were compared with the clock.
    set_back_for: Option<UnixMs>,
    /// What the log last said of the store's room.
    crowded: bool,
    id: WorkerId,
    teller: Teller,
}

impl Duties<'_> {
    async fn after(&mut self, beat: Beat) {
        let (control, store, uptime) = (self.control, self.store, beat.uptime);
        let done = |call, result| control.observer.call::<()>(call, Need::Upkeep, result);
        throughput::set_store_time(control, beat.store_time());
        let dead = control.proof.as_ref().map(Proof::dead).unwrap_or_default();
        let expired = match uptime.expired() {
            Some(expired) => Some(Expired { dead, ..expired }),
            None => (!dead.is_empty()).then(|| Expired::only(dead)),
        };
        done("rescue", orphans::rescue(control, store, expired).await);
        self.tell_crowding();
        done("workers", details::ask_others(control, self.id).await);
        done("describe", self.teller.tell(control, store, beat).await);
        if self.audited_at.elapsed() >= control.settings.lease.min(LONGEST_UNAUDITED) {
            self.audited_at = Instant::now();
            done("audit", orphans::audit(control, store).await);
        }
        if self.set_back_for != Some(uptime.working_since) {
            let all = match beat.next_tick {
                Some(_) => ticks::set_all_back(control, store, uptime).await,
                None => Ok(true),
            };
            let all = control.observer.call("tick", Need::Upkeep, all) == Some(true);
            self.set_back_for = all.then_some(uptime.working_since);
        }
    }

    fn tell_crowding(&mut self) {
        let crowded = self.store.is_crowded();
        if std::mem::replace(&mut self.crowded, crowded) != crowded {
            self.control.shared.log.emit(move || match crowded {
                true => tracing::warn!(
                    "the store has few connections left, so this worker only polls and keeps \
                     fewer open; raise the server's limit, or use fewer workers with more slots"
                ),
                false => tracing::info!("the store has enough connections again"),
            });
        }
    }
}
