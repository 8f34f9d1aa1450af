use serde::{Deserialize, Serialize};

/// How far a job has got, in units of its own choosing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub(crate) done: u64,
    pub(crate) total: u64,
}

impl Progress {
    /// The units done.
    pub fn done(&self) -> u64 {
        self.done
    }

    /// The units in all.
    pub fn total(&self) -> u64 {
        self.total
    }
}
