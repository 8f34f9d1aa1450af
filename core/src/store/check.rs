//! Finding damage, and mending it.

use std::time::Duration;

use crate::id::JobId;

/// Something in the store that breaks its rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The job that it is about, if it is about one.
    pub job: Option<JobId>,
    /// What is wrong, in one line. It may quote stored text, so escape it as you would a job's data.
    pub problem: String,
    /// Whether it has been put right.
    pub mended: bool,
}

/// How a [check](super::AdminStore::check) mends.
///
/// | Damage | Mend |
/// |---|---|
/// | a job's state is unknown, or it is unfinished and cannot be read whole | it ends as failed, unless a worker holds it |
/// | a running job has no worker | it becomes the [orphan](super::Orphan) of a worker that was stopping |
/// | a job waits for a parent that is not stored | it is unblocked as if that parent had been deleted |
/// | a child that has yet to report is not stored | it reports as if it had been deleted, and has no follow-up |
/// | a caller is not stored | its children may be cancelled as if it had been deleted |
/// | a key or a unique key is held by a job that has no right to it | it is freed, and its line goes on |
/// | a count or an index is wrong, or a part of a removed job is left | it is put right |
#[derive(Clone, Debug, PartialEq)]
pub struct Mend {
    /// What replaces the history of a job that the mend fails.
    pub history: String,
    /// How long until such a job may be pruned.
    pub keep: Duration,
}

/// What one step of a [check](super::AdminStore::check) found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checked {
    /// The damage, in any order.
    pub damage: Vec<Damage>,
    /// Where the next step begins, in the backend's own form, or `None` at the end.
    pub next: Option<String>,
}
