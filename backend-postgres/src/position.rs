use winddown_core::JobId;
use winddown_core::store::UnixMs;

/// Where a job stands in the order of its queue.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub(crate) priority: i16,
    pub(crate) due_at: UnixMs,
    pub(crate) id: JobId,
}
