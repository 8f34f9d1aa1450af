//! Heartbeats, and what they allow: keeping one's own jobs, and taking other workers'.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

use super::lease::Lease;
use super::observer::Need;
use super::state::Control;
use super::uptime::{Reading, Uptime};
use crate::client::STORED_PHASES;
use crate::retry::{Pauses, within};
use crate::stop::{Event, Phase, StopCause};
use crate::store::{Heartbeat, Requests, WorkerStore};
use crate::time::{FOREVER, UnixMs};

/// What a heartbeat tells the upkeep.
#[derive(Clone, Copy)]
pub(super) struct Beat {
    pub(super) uptime: Uptime,
    pub(super) next_tick: Option<UnixMs>,
}

impl Beat {
    /// The store's present time, or a little earlier.
    pub(super) fn store_time(self) -> UnixMs {
        self.uptime.last.at_least(Instant::now())
    }

    /// When the store's clock will have reached `time`.
    pub(super) fn moment_of(self, time: UnixMs) -> Option<Instant> {
        let Reading { now, answered_at, .. } = self.uptime.last;
        answered_at
            .checked_add(Duration::from_millis(time.saturating_sub(now).max(0).unsigned_abs()))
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
    let (mut pauses, mut failed, mut heard) = (Pauses::new(), false, Requests::default());
    loop {
        let (sent_at, phase) = (Instant::now(), stop.phase().max(Phase::Running));
        let number = STORED_PHASES[1..].iter().map(|&stored| u8::from(stored <= phase)).sum();
        let answer = within(lease / 3, store.heartbeat(number)).await;
        let Some(beat) = control.observer.call("heartbeat", Need::Vital, answer) else {
            failed = true;
            sleep(pauses.next().min(interval)).await;
            continue;
        };
        let lease =
            if beat.live { Lease::renewed(&control.settings, sent_at) } else { Lease::Lost };
        control.update(|runs, now| {
            runs.set_lease(lease, now);
            runs.cancel_jobs(&beat.cancelled, now);
        });
        follow_requests(control, &beat, std::mem::replace(&mut heard, beat.requests), sent_at);
        let reading = Reading { now: beat.now, sent_at, answered_at: Instant::now() };
        beats.send_modify(|last| {
            let uptime = last.map(|last| last.uptime.extend(reading, interval, failed));
            *last = Some(Beat {
                uptime: uptime.unwrap_or(Uptime::new(reading)),
                next_tick: beat.next_tick,
            });
        });
        if failed {
            control.reconnected.notify_waiters();
        }
        (pauses, failed) = (Pauses::new(), false);
        tokio::select! {
            () = sleep_until((sent_at + interval).into()) => {}
            // The store should hear at once, so that a kill from here on is no crash.
            () = stop.passed(phase) => {}
        }
    }
}

/// Acts on what is new since the requests that were `heard` before.
fn follow_requests(control: &Control, beat: &Heartbeat, heard: Requests, sent_at: Instant) {
    let (shared, asked) = (&control.shared, beat.requests);
    if asked.stop {
        shared.stop.handle(Event::Stop(StopCause::Remote));
    }
    if let Some(time) = asked.stop_at.filter(|_| asked.stop_at != heard.stop_at) {
        let left = Duration::from_millis(time.saturating_sub(beat.now).max(0).unsigned_abs());
        shared.stop.handle(Event::StopAt(sent_at + left.min(FOREVER)));
    }
    if beat.live && asked.quiet_requests != heard.quiet_requests {
        shared.quiet.send_replace(asked.quiet);
    }
}
