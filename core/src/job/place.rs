//! What a job waits for before it may start: its time, and its place under its key.

use std::time::Duration;

use crate::time::{UnixMs, millis};

/// When a job may start: never before 1970, nor after the year 9999.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// This long after the store's present time.
    After(Duration),
    /// At this time, which may be in the past.
    At(UnixMs),
}

impl Due {
    /// The due time, given the store's present time.
    pub fn resolve(self, now: UnixMs) -> UnixMs {
        match self {
            Self::After(delay) => now.saturating_add(millis(delay)),
            Self::At(time) => time,
        }
    }
}

/// A job's place under a limit that it shares with others, in whichever queue.
///
/// Once its parents have ended, the job joins the back of its key's line. The first in line is let
/// through when fewer jobs of the key than its own `limit` are *in progress*, which a job is from
/// being let through until it is final or deleted. Nothing is left of a key that has no such job.
///
/// A job that is let through later than by its own enqueue becomes due at that moment, unless it is due
/// after it. So a long line does not keep the jobs of other keys waiting.
#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    /// A name.
    pub name: String,
    /// At least 1.
    pub limit: u32,
}
