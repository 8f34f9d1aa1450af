use crate::time::UnixMs;

/// How many runs of one queue's jobs ended in one minute. Each number fits in 53 bits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Throughput {
    /// The start of the minute.
    pub minute: UnixMs,
    /// The queue.
    pub queue: String,
    /// The runs that completed.
    pub completed: i64,
    /// The runs that failed or timed out.
    pub failed: i64,
    /// The runs that a stop or a lost lease cut short.
    pub interrupted: i64,
}
