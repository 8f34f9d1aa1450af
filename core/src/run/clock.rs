//! The time by which a run's limits go: the system's, or the test queue's.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::time::{FOREVER, millis};

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    System,
    /// Tokio's time, which a test may pause, plus what the test has skipped beyond `before`.
    Test {
        skipped: watch::Receiver<Duration>,
        before: Duration,
        /// Whether the store's clock skips too, as only one in memory can.
        store_skips: bool,
    },
}

/// One moment by a [`Clock`] and by the system's. A handler is told of time by the system's, since
/// its child processes and threads go by that.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) clock: Instant,
    pub(super) system: Instant,
}

impl Clock {
    pub(crate) fn test(skipped: watch::Receiver<Duration>, store_skips: bool) -> Self {
        let before = *skipped.borrow();
        Self::Test { skipped, before, store_skips }
    }

    pub(crate) fn now(&self) -> Instant {
        self.moment().clock
    }

    /// How many milliseconds the time of waits is ahead of the store's.
    pub(super) fn store_lead(&self) -> i64 {
        match self {
            Self::Test { skipped, store_skips: false, .. } => {
                millis(FOREVER.min(*skipped.borrow()))
            }
            _ => 0,
        }
    }

    /// This clock's time for a time of the system's, given that it shows `now`.
    pub(crate) fn translate(&self, system: Instant, now: Instant) -> Instant {
        match self {
            Self::System => system,
            Self::Test { .. } => now + system.saturating_duration_since(Instant::now()),
        }
    }

    pub(super) fn moment(&self) -> Moment {
        let system = Instant::now();
        let Self::Test { skipped, before, .. } = self else {
            return Moment { clock: system, system };
        };
        // This is past every limit, and an `Instant` can still hold it.
        let lead = skipped.borrow().saturating_sub(*before).min(FOREVER * 2);
        Moment { clock: tokio::time::Instant::now().into_std() + lead, system }
    }

    /// The moment at which this clock will show `at`, if it goes at the system's pace.
    pub(super) fn moment_at(&self, at: Instant) -> Moment {
        let now = self.moment();
        Moment { clock: at, system: now.system + at.saturating_duration_since(now.clock) }
    }
}
