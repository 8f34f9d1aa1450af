use std::time::Duration;

use crate::error::{Error, Result};

const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// How many jobs a batch takes, and how long a job waits for the others.
#[derive(Clone, Copy, Debug)]
pub(in crate::worker) struct Limits {
    pub(in crate::worker) max: usize,
    pub(in crate::worker) wait: Duration,
}

impl Limits {
    /// `slots` is the highest concurrency among the worker's queues.
    pub(in crate::worker) fn check(self, kind: &str, slots: usize) -> Result<()> {
        let Self { max, wait } = self;
        let fault = if max == 0 {
            "takes 0 jobs; use at least 1".to_owned()
        } else if max > slots {
            format!(
                "takes up to {max} jobs, but each needs a slot and no queue has more than {slots}; \
                 raise the concurrency to {max} or more with concurrency() or queue(), or take fewer"
            )
        } else if wait > LONGEST_WAIT {
            format!("waits {wait:?}; use at most 1 hour, since its jobs hold their slots meanwhile")
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("a batch of kind {kind:?} {fault}")))
    }
}
