//! Heartbeats, and what they allow: keeping one's own jobs, and taking other workers'.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

use super::lease::Lease;
use super::observer::Need;
use super::state::Control;
use crate::client::STORED_PHASES;
use crate::retry::{Pauses, within};
use crate::stop::{Event, Phase, StopCause};
use crate::store::WorkerStore;
use crate::time::{UnixMs, millis};

/// How long the store must have been answering before a silent worker is taken for dead. It lets
/// the others renew after an outage, and is just short of a second so that one beat spans it.
const GRACE_MS: UnixMs = 900;

/// What a heartbeat tells the upkeep.
#[derive(Clone, Copy)]
pub(super) struct Beat {
    /// The time before which other workers' leases count as ended.
    pub(super) expired_before: Option<UnixMs>,
    pub(super) next_tick: Option<UnixMs>,
    now: UnixMs,
    answered_at: Instant,
}

impl Beat {
    /// The store's present time, or a little earlier.
    pub(super) fn store_time(self) -> UnixMs {
        self.now.saturating_add(self.answered_at.elapsed().as_millis().try_into().unwrap_or(0))
    }

    pub(super) fn tick_at(self) -> Option<Instant> {
        let wait = self.next_tick?.saturating_sub(self.now).max(0).unsigned_abs();
        self.answered_at.checked_add(Duration::from_millis(wait))
    }
}

/// Sends heartbeats, and acts on the answers.
pub(super) async fn keep(
    control: &Control,
    store: &dyn WorkerStore,
    beats: &watch::Sender<Option<Beat>>,
) -> Infallible {
    let (stop, lease) = (&control.shared.stop, control.settings.lease);
    let interval = (lease / 5).min(Duration::from_secs(1));
    let (mut pauses, mut uptime) = (Pauses::new(), Uptime::default());
    let mut pace = interval;
    loop {
        let (sent_at, phase) = (Instant::now(), stop.phase().max(Phase::Running));
        let number = STORED_PHASES[1..].iter().map(|&stored| u8::from(stored <= phase)).sum();
        let answer = within(lease / 3, store.heartbeat(number)).await;
        let Some(beat) = control.observer.call("heartbeat", Need::Vital, answer) else {
            uptime = Uptime::default();
            sleep(pauses.next().min(interval)).await;
            continue;
        };
        let lease =
            if beat.live { Lease::renewed(&control.settings, sent_at) } else { Lease::Lost };
        control.update(|runs, now| {
            runs.set_lease(lease, now);
            runs.cancel_jobs(&beat.cancelled, now);
        });
        if beat.stop {
            stop.handle(Event::Stop(StopCause::Remote));
        }
        let (now, next_tick) = (beat.now, beat.next_tick);
        let expired_before = uptime.extend(now, pace);
        pace = interval.max(sent_at.elapsed());
        beats.send_replace(Some(Beat {
            expired_before,
            next_tick,
            now,
            answered_at: Instant::now(),
        }));
        pauses = Pauses::new();
        tokio::select! {
            () = sleep_until((sent_at + interval).into()) => {}
            // The store should hear at once, so that a kill from here on is no crash.
            () = stop.passed(phase) => {}
        }
    }
}

/// The first and last of an unbroken series of heartbeats, by the store's clock.
#[derive(Default)]
struct Uptime(Option<(UnixMs, UnixMs)>);

impl Uptime {
    /// Returns `now` if the store has been answering for the whole grace. A stall, a suspended
    /// machine and a clock that jumps all show as a gap, and start the series again.
    fn extend(&mut self, now: UnixMs, pace: Duration) -> Option<UnixMs> {
        let usual = 0..=millis(pace) + GRACE_MS;
        let unbroken = self.0.filter(|(_, last)| usual.contains(&now.saturating_sub(*last)));
        let first = unbroken.map_or(now, |(first, _)| first);
        self.0 = Some((first, now));
        (now - first >= GRACE_MS).then_some(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_one_is_taken_for_dead_until_the_store_has_answered_for_a_while() {
        let mut uptime = Uptime::default();
        let beats = [0, 500, 1000, 1500, 9000, 9500, 10_000, 4000];
        let allowed = beats.map(|now| uptime.extend(now, Duration::from_millis(500)));
        assert_eq!(allowed, [None, None, Some(1000), Some(1500), None, None, Some(10_000), None]);
    }
}
