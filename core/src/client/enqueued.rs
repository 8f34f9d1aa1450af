use crate::id::JobId;

/// What an enqueue did with one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Enqueued {
    pub(super) id: JobId,
    pub(super) duplicate: bool,
    pub(super) replaced: Option<JobId>,
}

impl Enqueued {
    pub(crate) fn new(id: JobId) -> Self {
        Self { id, duplicate: false, replaced: None }
    }

    /// The id of the stored job: the new one or, for a duplicate, the one that was there.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Whether the job was left out, because another holds its [unique key](crate::Unique).
    pub fn is_duplicate(&self) -> bool {
        self.duplicate
    }

    /// The job that this one [replaced](crate::Unique::replace), which is now cancelled.
    pub fn replaced(&self) -> Option<JobId> {
        self.replaced
    }
}
