//! What a worker's own heartbeats show of the store: how long it has been answering, and whether its
//! clock has jumped.

use std::time::{Duration, Instant};

use crate::store::Expired;
use crate::time::{UnixMs, millis};

/// A longer pause between two answers, beyond the usual, may have been an outage.
const GAP: Duration = Duration::from_millis(900);

/// After an outage, a worker may wait a third of its lease on a dead connection. It then needs
/// this long to pause and to connect again.
const RECONNECT: Duration = Duration::from_millis(1500);

/// A clock that is out by more than this, against this host's steady one, has jumped.
const JUMP_MS: i64 = 1000;

/// A worker that has not heard from the store for this long has not been at work meanwhile.
const ABSENCE: Duration = Duration::from_secs(300);

/// The store's time, as a heartbeat read it.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) now: UnixMs,
    pub(super) sent_at: Instant,
    pub(super) answered_at: Instant,
}

impl Reading {
    /// The store's time at `moment`, or a little earlier.
    pub(super) fn at_least(self, moment: Instant) -> UnixMs {
        self.now.saturating_add(
            moment.duration_since(self.answered_at).as_millis().try_into().unwrap_or(0),
        )
    }

    /// The store's time at `moment`, or a little later.
    pub(super) fn at_most(self, moment: Instant) -> UnixMs {
        self.now.saturating_add(millis(moment.duration_since(self.sent_at)))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Uptime {
    pub(super) last: Reading,
    /// From when the worker has been at work, with the store's clock running steadily.
    pub(super) working_since: UnixMs,
    /// From when every heartbeat has been answered in time.
    unbroken_since: UnixMs,
    jumped_at: Option<UnixMs>,
}

impl Uptime {
    pub(super) fn new(first: Reading) -> Self {
        Self { last: first, working_since: first.now, unbroken_since: first.now, jumped_at: None }
    }

    /// `interval` is the usual time between two heartbeats, and `failed` whether one has failed since
    /// the last reading. A suspended machine shows as a jump.
    pub(super) fn extend(mut self, next: Reading, interval: Duration, failed: bool) -> Self {
        let last = std::mem::replace(&mut self.last, next);
        let (least, most) = (last.at_least(next.sent_at), last.at_most(next.answered_at));
        let jumped =
            next.now < least.saturating_sub(JUMP_MS) || next.now > most.saturating_add(JUMP_MS);
        let pause = Duration::from_millis(next.now.abs_diff(last.now));
        if jumped || failed || pause > interval.max(last.answered_at - last.sent_at) + GAP {
            self.unbroken_since = next.now;
        }
        if jumped {
            self.jumped_at = Some(next.now);
        }
        if jumped || pause > ABSENCE {
            self.working_since = next.now;
        }
        self
    }

    /// The workers that have had their chance to renew. After a jump their leases' ends mean nothing,
    /// so one that is cut off gets its whole lease to end its jobs.
    pub(super) fn expired(self) -> Option<Expired> {
        let before = self.last.now;
        let since = |time| Duration::from_millis(before.saturating_sub(time).max(0).unsigned_abs());
        let longest = since(self.unbroken_since).checked_sub(RECONNECT)? * 3;
        let longest_lease = longest.min(self.jumped_at.map_or(longest, since));
        Some(Expired { before, longest_lease, dead: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each heartbeat after one at 0, given as this host's second and the store's: the longest
    /// lease that is judged in milliseconds, and since when the worker has been at work.
    fn follow<const N: usize>(beats: [(u64, i64); N]) -> [(Option<i64>, i64); N] {
        let began = Instant::now();
        let reading = |(host, store): (u64, i64)| {
            let at = began + Duration::from_secs(host);
            Reading { now: store * 1000, sent_at: at, answered_at: at }
        };
        let mut uptime = Uptime::new(reading((0, 0)));
        beats.map(|beat| {
            uptime = uptime.extend(reading(beat), Duration::from_secs(1), false);
            (uptime.expired().map(|e| millis(e.longest_lease)), uptime.working_since / 1000)
        })
    }

    #[test]
    fn a_longer_lease_is_judged_later_and_a_gap_begins_the_wait_again() {
        let found = follow([(1, 1), (2, 2), (3, 3), (9, 9), (10, 10), (11, 11), (400, 400)]);
        let judged = [None, Some(1500), Some(4500), None, None, Some(1500), None];
        assert_eq!(found.map(|found| found.0), judged);
        assert_eq!(found.map(|found| found.1), [0, 0, 0, 0, 0, 0, 400]);
    }

    #[test]
    fn after_a_jump_either_way_a_whole_lease_must_pass() {
        for to in [20, -20] {
            let found = follow([(1, to), (2, to + 1), (3, to + 2), (4, to + 3)]);
            assert_eq!(found, [(None, to), (None, to), (Some(1500), to), (Some(3000), to)]);
            let seconds = [1, 4, 5, 6, 7, 8];
            let after_a_gap = follow(seconds.map(|host| (host, to + host as i64)));
            assert_eq!(after_a_gap[5].0, Some(7000));
        }
    }
}
