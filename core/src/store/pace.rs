//! A limit on how fast a backend opens connections.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Keeps a backend from flooding its server with new connections.
///
/// A call that times out, or meets a read-only server, costs its connection. With many callers, the server
/// then gets new ones faster than it can set them up. So they time out too, long after the first fault is over.
#[derive(Debug)]
pub struct Pace {
    gap: Duration,
    /// When all the connections so far would have been opened, one in each gap.
    booked_until: Mutex<Instant>,
}

impl Pace {
    /// How many connections may be opened with no wait, after a quiet time.
    pub const BURST: u32 = 32;

    /// Allows a burst, and then one connection in each `gap`.
    pub fn new(gap: Duration) -> Self {
        Self { gap, booked_until: Mutex::new(Instant::now()) }
    }

    /// Returns once a connection may be opened. Cancel safe: a call that is dropped uses up nothing.
    pub async fn wait(&self) {
        let lead = self.gap * (Self::BURST - 1);
        loop {
            let free_at = {
                let (now, mut booked_until) = (Instant::now(), self.booked_until.lock());
                if *booked_until <= now + lead {
                    *booked_until = now.max(*booked_until) + self.gap;
                    return;
                }
                *booked_until - lead
            };
            sleep_until(free_at).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_free_and_dropped_waits_use_up_nothing() {
        let gap = Duration::from_secs(1);
        let (pace, began) = (Pace::new(gap), Instant::now());
        let passed = (0..1000).filter(|_| pace.wait().now_or_never().is_some()).count();
        assert_eq!(passed, Pace::BURST as usize);
        tokio::join!(pace.wait(), pace.wait(), pace.wait());
        assert_eq!(began.elapsed(), gap * 3);
    }
}
