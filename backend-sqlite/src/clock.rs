//! The store's clock is the host's, which all its processes share.

use std::time::SystemTime;

use winddown_core::store::UnixMs;

pub(crate) fn now() -> UnixMs {
    unix_ms(SystemTime::now())
}

pub(crate) fn unix_ms(time: SystemTime) -> UnixMs {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since_1970.as_millis().try_into().unwrap_or(UnixMs::MAX)
}
