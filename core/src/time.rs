//! Times as a store keeps them, and the bounds on times and durations.

use std::time::{Duration, SystemTime};

/// The longest duration accepted anywhere, so that no sum of times can overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A time on the store's clock, in milliseconds since the Unix epoch.
pub type UnixMs = i64;

/// A duration in the store's unit, rounded up so that a short delay is still a delay.
pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX)
}

/// The start of the year 9999, which no stored time passes.
pub(crate) const LAST_TIME: UnixMs = 253_370_764_800_000;

pub(crate) fn unix_ms(time: SystemTime) -> UnixMs {
    millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

pub(crate) fn system_time(time: UnixMs) -> SystemTime {
    let since_1970 = Duration::from_millis(time.try_into().unwrap_or(0));
    SystemTime::UNIX_EPOCH.checked_add(since_1970).unwrap_or(SystemTime::UNIX_EPOCH)
}
