//! How many jobs to claim beyond a queue's free slots.
//!
//! Jobs that are much shorter than an exchange would leave their slots idle between exchanges. Any
//! other job is better left in the store, where every worker can take it.

use std::time::Duration;

use crate::store::AHEAD_WAIT;

/// The work to hold, as the time that the slots need for it.
const HORIZON: Duration = Duration::from_millis(40);

/// For all of a worker's queues: enough for one full exchange to be under way while the jobs of the last one run.
pub(super) const MOST_JOBS: usize = 2000;
const MOST_BYTES: usize = 4 * 1024 * 1024;

/// Runs in a row that show a backlog of short jobs.
const WARM_UP: usize = 100;

#[derive(Default)]
pub(super) struct Ahead {
    /// Runs that have ended since there was last a reason for caution.
    streak: usize,
    /// Moving averages of how long a run holds its slot, and of the size of a job.
    run: Duration,
    bytes: usize,
    forbidden: bool,
}

impl Ahead {
    /// It grows by one with each run, and so doubles with each exchange at most.
    pub(super) fn jobs(&self, slots: usize) -> usize {
        if self.forbidden || self.run > AHEAD_WAIT / 2 {
            return 0;
        }
        let in_time = slots as f64 * HORIZON.div_duration_f64(self.run);
        let proven = self.streak.saturating_sub(WARM_UP);
        proven.min(in_time as usize).min(MOST_BYTES / self.bytes.max(1))
    }

    pub(super) fn claimed(&mut self, bytes: usize) {
        self.bytes = (self.bytes * 15 + bytes) / 16;
    }

    pub(super) fn ran(&mut self, time: Duration) {
        self.run = (self.run * 127 + time) / 128;
        self.streak = self.streak.saturating_add(1);
    }

    /// For a queue that may have jobs which a crash would fail, started or not.
    pub(super) fn forbid(&mut self) {
        self.forbidden = true;
    }

    pub(super) fn start_again(&mut self) {
        self.streak = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(runs: usize, micros: u64, bytes: usize) -> Ahead {
        let mut ahead = Ahead::default();
        for _ in 0..runs {
            ahead.claimed(bytes);
            ahead.ran(Duration::from_micros(micros));
        }
        ahead
    }

    #[test]
    fn only_a_long_run_of_short_small_jobs_earns_the_most() {
        assert_eq!(after(5000, 100, 10).jobs(50), 5000 - WARM_UP);
        assert_eq!(after(WARM_UP, 100, 10).jobs(50), 0);
        assert_eq!(after(WARM_UP + 7, 100, 10).jobs(50), 7);
        assert_eq!(after(5000, 5000, 10).jobs(3), 24);
        assert_eq!(after(5000, 51_000, 10).jobs(1000), 0);
        assert_eq!(after(5000, 100, 1 << 20).jobs(50), 4);
    }
}
