//! The one clock of all the soak's processes.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// Microseconds on the monotonic clock, which all the processes of a machine share.
pub(super) type Time = i64;

pub(super) fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * 1_000_000 + time.tv_nsec / 1000
}

pub(super) const fn micros(duration: Duration) -> Time {
    duration.as_micros() as Time
}

/// Puts the store's times on the logs' clock. The store runs on this machine.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    offset: Time,
}

impl Clock {
    pub(super) fn new() -> Self {
        // A delay between the two readings makes the offset too small, so the largest is the best.
        let offset = |_| now() - Self { offset: 0 }.at(SystemTime::now());
        Self { offset: (0..16).map(offset).max().unwrap_or_default() }
    }

    /// The system's time at one of the logs' times.
    pub(super) fn system_time(self, time: Time) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros((time - self.offset).unsigned_abs())
    }

    pub(super) fn at(self, time: SystemTime) -> Time {
        micros(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()) + self.offset
    }
}
