use std::time::Duration;

use crate::check::check_duration;
use crate::error::Result;
use crate::time::FOREVER;

/// The time limits of a stop. It is over by their [sum](Self::total), whatever the jobs, the
/// services and the store do.
///
/// The defaults total 9 seconds, to fit Docker's 10.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct StopPolicy {
    pub(crate) soft: Duration,
    pub(crate) hard: Duration,
    pub(crate) close: Duration,
}

impl Default for StopPolicy {
    fn default() -> Self {
        Self::within(Duration::from_secs(10))
    }
}

impl StopPolicy {
    /// Divides the time that a platform allows between its stop signal and its kill.
    ///
    /// A tenth is left as a margin, a tenth (2 s at most) is the hard stop timeout, two tenths
    /// (4 s at most) are the close timeout, and running jobs get the rest.
    pub fn within(grace: Duration) -> Self {
        let margin = grace / 10;
        let hard = margin.min(Duration::from_secs(2));
        Self { soft: grace - margin - hard * 3, hard, close: hard * 2 }
    }

    /// The grace period from which [`within`](Self::within) gives running jobs this long.
    pub(crate) fn grace_for(soft: Duration) -> Duration {
        let soft = soft.min(FOREVER);
        (soft * 10 / 6).min((soft + Duration::from_secs(6)) * 10 / 9)
    }

    /// Sets how long running work may go on once a stop begins. Default: 6 seconds.
    pub fn with_soft_stop_timeout(self, soft: Duration) -> Self {
        Self { soft, ..self }
    }

    /// Sets how long cancelled work has to return before it is dropped. Default: 1 second.
    pub fn with_hard_stop_timeout(self, hard: Duration) -> Self {
        Self { hard, ..self }
    }

    /// Sets the time for saving results, re-queueing jobs and closing services: at least 100 ms.
    /// Default: 2 seconds.
    pub fn with_close_timeout(self, close: Duration) -> Self {
        Self { close, ..self }
    }

    /// The longest that a stop can take.
    pub fn total(&self) -> Duration {
        self.soft.saturating_add(self.hard).saturating_add(self.close)
    }

    /// How long an aborted future has to drop before it is abandoned.
    pub(crate) fn drop_limit(&self) -> Duration {
        (self.close / 10).min(Duration::from_secs(1))
    }

    /// The end of the close timeout, kept back for handing over the report and exiting.
    pub(crate) fn reserve(&self) -> Duration {
        (self.close / 10).min(Duration::from_millis(500))
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_duration("soft_stop_timeout", self.soft, Duration::ZERO)?;
        check_duration("hard_stop_timeout", self.hard, Duration::ZERO)?;
        check_duration("close_timeout", self.close, Duration::from_millis(100))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grace_period_is_divided_with_a_margin() {
        let parts = |seconds| {
            let policy = StopPolicy::within(Duration::from_secs(seconds));
            [policy.soft, policy.hard, policy.close].map(|part| part.as_millis())
        };
        assert_eq!(parts(5), [3000, 500, 1000]);
        assert_eq!(parts(10), [6000, 1000, 2000]);
        assert_eq!(parts(30), [21_000, 2000, 4000]);
        for grace in [5, 20, 30, 600].map(Duration::from_secs) {
            assert_eq!(StopPolicy::grace_for(StopPolicy::within(grace).soft), grace);
        }
    }
}
