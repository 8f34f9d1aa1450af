//! One direction of a link of limited bandwidth.

use std::num::NonZeroU64;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// How long one sender has the wire before the others have it.
const SLICE: Duration = Duration::from_millis(10);

/// Each sender books one slice at a time, behind those that are booked, so all get an equal share.
#[derive(Debug, Default)]
pub(super) struct Wire {
    booked_until: Mutex<Option<Instant>>,
}

impl Wire {
    /// Waits while one slice of `bytes` crosses, and returns how many bytes that was.
    pub(super) async fn carry(&self, bytes: usize, per_second: NonZeroU64) -> usize {
        let rate = per_second.get() as f64;
        let bytes = bytes.min(((rate * SLICE.as_secs_f64()) as usize).max(1));
        sleep_until(self.book(Duration::from_secs_f64(bytes as f64 / rate))).await;
        bytes
    }

    fn book(&self, time: Duration) -> Instant {
        let mut booked_until = self.booked_until.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        // A timer fires a little late, and that must not cost bandwidth.
        let start = booked_until.filter(|end| *end + SLICE > now).unwrap_or(now);
        *booked_until.insert(start + time)
    }
}
