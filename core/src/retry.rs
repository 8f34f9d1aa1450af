//! The pacing of store calls. Backends never retry or time out by themselves.

use std::time::Duration;

use crate::error::{Error, Result};

/// The pauses between the tries of one call: doubling, jittered and capped.
pub(crate) struct Pauses(Duration);

impl Pauses {
    /// Short enough that a worker renews its lease within the grace that follows an outage.
    const LONGEST: Duration = Duration::from_millis(500);

    pub(crate) fn new() -> Self {
        Self(Duration::from_millis(20))
    }

    pub(crate) fn next(&mut self) -> Duration {
        let pause = self.0.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.0 = (self.0 * 2).min(Self::LONGEST);
        pause
    }
}

/// Drops a store call that takes longer than `limit`.
pub(crate) async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(no_answer(limit)))
}

pub(crate) fn no_answer(limit: Duration) -> Error {
    let message =
        format!("the store did not answer in {limit:.1?}; check that it is up and reachable");
    Error::unavailable(message, std::io::Error::from(std::io::ErrorKind::TimedOut))
}
