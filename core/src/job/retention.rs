use std::time::Duration;

/// How long final jobs are kept.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub(crate) completed: Duration,
    pub(crate) failed: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        let day = Duration::from_secs(24 * 3600);
        Self { completed: day, failed: day * 14 }
    }
}
