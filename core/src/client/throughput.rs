//! How many runs have ended, minute by minute.

use std::time::SystemTime;

use super::connection::Client;
use crate::error::Result;
use crate::store::Throughput;
use crate::time::{system_time, unix_ms};

impl Client {
    /// The runs that ended in each queue in each minute that began at `since` or later, by minute and
    /// then by queue. Minutes without any are left out, and a day of them is kept. Cancel safe.
    ///
    /// The numbers are for watching, not for accounting. A worker adds its own every 10 seconds, to
    /// the minute of that moment, and as it stops. Those that it had not added when it died, or when
    /// the store failed, are lost.
    ///
    /// The cost grows with the number of queues, so it gets as long as [`counts`](Self::counts) does.
    pub async fn throughput(&self, since: SystemTime) -> Result<Vec<ThroughputRecord>> {
        let mut minutes = self.survey(|| self.store.throughput(unix_ms(since))).await?;
        minutes.sort();
        Ok(minutes.into_iter().map(ThroughputRecord).collect())
    }
}

/// How many runs of one queue's jobs ended in one minute.
#[derive(Clone, Debug)]
pub struct ThroughputRecord(Throughput);

impl ThroughputRecord {
    /// The start of the minute, by the store's clock.
    pub fn minute(&self) -> SystemTime {
        system_time(self.0.minute)
    }

    /// The queue.
    pub fn queue(&self) -> &str {
        &self.0.queue
    }

    /// The runs that completed.
    pub fn completed(&self) -> u64 {
        self.0.completed.unsigned_abs()
    }

    /// The runs that failed or timed out, whether or not their jobs were then retried.
    pub fn failed(&self) -> u64 {
        self.0.failed.unsigned_abs()
    }

    /// The runs that a stop or a lost lease cut short.
    pub fn interrupted(&self) -> u64 {
        self.0.interrupted.unsigned_abs()
    }
}
