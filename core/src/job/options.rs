use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Backoff;
use crate::store::{Due, millis};
use crate::text::{FOREVER, check_duration, check_name};
use crate::{Error, Result};

/// Where and when a job runs, and how often it is tried.
///
/// What is not set at enqueue comes from the kind's [`Job::options`](crate::Job::options), and then
/// from the defaults given here. Options that cannot work are refused at enqueue.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct JobOptions {
    queue: Option<String>,
    priority: Option<i16>,
    due: Option<Due>,
    pub(crate) policy: RunPolicy,
}

impl JobOptions {
    /// Options with nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The queue: 1 to 128 bytes with no control characters. Default: `"default"`.
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        self.queue = Some(name.into());
        self
    }

    /// From -1000 to 1000; within a queue, higher runs first. Default: 0.
    pub fn priority(mut self, priority: i16) -> Self {
        self.priority = Some(priority);
        self
    }

    /// Starts no sooner than this long after the store receives the job. Default: none.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.due = Some(Due::After(delay));
        self
    }

    /// Starts no sooner than this time by the store's clock, in place of any delay. A job whose
    /// time has passed is ready at once, ahead of those that were due later.
    pub fn start_at(mut self, time: SystemTime) -> Self {
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.due = Some(Due::At(millis(since_1970)));
        self
    }

    /// How many runs may fail before the job does. Stops, crashes and snoozes use no attempt.
    /// Default: 20.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.policy.max_attempts = Some(attempts);
        self
    }

    /// How many times in a row the job's worker may die under it before the job fails. Default: 5.
    ///
    /// Below 3, a job can be failed for crashes that another job on its worker caused.
    pub fn max_crashes(mut self, crashes: u32) -> Self {
        self.policy.max_crashes = Some(crashes);
        self
    }

    /// How long one run may take. The handler is then cancelled, and its future is dropped
    /// [`hard_stop_timeout`](crate::StopPolicy::with_hard_stop_timeout) later. A timeout uses an
    /// attempt. Default: 1 hour.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout_ms = Some(millis(timeout.min(FOREVER)).unsigned_abs());
        self
    }

    /// Lets a run take as long as it likes.
    pub fn no_timeout(self) -> Self {
        self.timeout(FOREVER)
    }

    /// The waits between attempts. Default: [`Backoff::default`].
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.policy.backoff = Some(backoff);
        self
    }

    /// Fills what is not set from `fallback`.
    pub(crate) fn or(self, fallback: Self) -> Self {
        Self {
            queue: self.queue.or(fallback.queue),
            priority: self.priority.or(fallback.priority),
            due: self.due.or(fallback.due),
            policy: self.policy.or(fallback.policy),
        }
    }

    pub(crate) fn queue_name(&self) -> &str {
        self.queue.as_deref().unwrap_or("default")
    }

    /// The job's place in its queue's line.
    pub(crate) fn place(&self) -> (i16, Due) {
        (self.priority.unwrap_or(0), self.due.unwrap_or(Due::After(Duration::ZERO)))
    }

    pub(crate) fn check(&self) -> Result<()> {
        const YEAR_9999: i64 = 253_370_764_800_000;
        let refuse = |message: &str| Err(Error::Invalid(message.to_owned()));
        check_name("queue name", self.queue_name())?;
        match self.place() {
            (..-1000 | 1001.., _) => return refuse("the priority must be from -1000 to 1000"),
            (_, Due::At(YEAR_9999..)) => return refuse("the start time must be before year 9999"),
            (_, Due::At(_)) => {}
            (_, Due::After(delay)) => check_duration("the delay", delay, Duration::ZERO)?,
        }
        match self.policy {
            RunPolicy { max_attempts: Some(0), .. } => refuse("max_attempts must be at least 1"),
            RunPolicy { max_crashes: Some(0), .. } => refuse("max_crashes must be at least 1"),
            RunPolicy { timeout_ms: Some(0), .. } => {
                refuse("a timeout of zero would fail every run; for none, call no_timeout()")
            }
            _ => Ok(()),
        }
    }
}

/// The options that only core reads. This is the stored form: fields may be added, never changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunPolicy {
    #[serde(skip_serializing_if = "Option::is_none")]
    max_attempts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_crashes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backoff: Option<Backoff>,
}

impl RunPolicy {
    pub(crate) fn decode(stored: Option<&str>) -> serde_json::Result<Self> {
        stored.map_or_else(|| Ok(Self::default()), serde_json::from_str)
    }

    /// `None` when nothing is set, so that most jobs store nothing.
    pub(crate) fn encode(self) -> Option<String> {
        (self != Self::default()).then(|| serde_json::json!(self).to_string())
    }

    pub(crate) fn or(self, fallback: Self) -> Self {
        Self {
            max_attempts: self.max_attempts.or(fallback.max_attempts),
            max_crashes: self.max_crashes.or(fallback.max_crashes),
            timeout_ms: self.timeout_ms.or(fallback.timeout_ms),
            backoff: self.backoff.or(fallback.backoff),
        }
    }

    pub(crate) fn max_attempts(self) -> u32 {
        self.max_attempts.unwrap_or(20)
    }

    pub(crate) fn max_crashes(self) -> u32 {
        self.max_crashes.unwrap_or(5)
    }

    /// [`FOREVER`] means none.
    pub(crate) fn timeout(self) -> Duration {
        self.timeout_ms.map_or(Duration::from_secs(3600), Duration::from_millis).min(FOREVER)
    }

    pub(crate) fn backoff(self) -> Backoff {
        self.backoff.unwrap_or_default()
    }
}
