//! Handlers that take several jobs at once.
//!
//! Each job stays an ordinary run. Where another would call its handler, it waits in a `gathering`.
//! That becomes one `call` of the handler, in which each job has a `seat` until its `item` is finished.
//! `run::batch` decides what all this means for the job.

mod call;
mod gathering;
mod item;
mod limits;
mod seat;

pub(super) use self::gathering::Gatherings;
pub use self::item::BatchItem;
pub(super) use self::limits::Limits;
