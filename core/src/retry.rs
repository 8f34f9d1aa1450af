//! The pacing of store calls. Backends never retry or time out by themselves.

use std::time::Duration;

use crate::error::{Error, Result};

/// How long a worker waits for a call that it will make again later anyway.
pub(crate) const UPKEEP_LIMIT: Duration = Duration::from_secs(10);

/// The pauses between the tries of one call: doubling, jittered and capped.
pub(crate) struct Pauses(Duration);

impl Pauses {
    /// Short enough that, after an outage, a worker renews its lease before others judge it.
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

pub(crate) struct Sifted<'a, T, R> {
    /// To the calls that were not rejected, in order.
    pub(crate) replies: Vec<R>,
    pub(crate) rejected: Vec<(&'a T, Error)>,
}

/// Makes a call about many items. If the store rejects it, makes it for each half, and so on, until
/// only the items that are rejected by themselves are left.
pub(crate) async fn sift<'a, T, R, F: Future<Output = Result<R>>>(
    items: &'a [T],
    call: impl Fn(&'a [T]) -> F,
) -> Result<Sifted<'a, T, R>> {
    let mut sifted = Sifted { replies: Vec::new(), rejected: Vec::new() };
    let mut parts = vec![items];
    while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
        match (call(part).await, part) {
            (Ok(reply), _) => sifted.replies.push(reply),
            (Err(error), _) if !error.is_rejection() => return Err(error),
            (Err(error), [item]) => sifted.rejected.push((item, error)),
            (Err(_), _) => {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
            }
        }
    }
    Ok(sifted)
}
