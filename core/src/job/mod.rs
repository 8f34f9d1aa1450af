//! What a job is, apart from any store or worker.

mod backoff;
pub(crate) mod history;
mod kind;
mod options;
mod parse;
mod place;
mod policy;
mod progress;
mod rate;
mod retention;
mod saved;
mod timing;
mod unique;

pub use self::backoff::Backoff;
pub use self::history::{RunEnd, RunRecord};
pub use self::kind::Job;
pub use self::options::JobOptions;
pub use self::place::{Due, Key};
pub(crate) use self::policy::{RunPolicy, StoredOptions};
pub use self::progress::Progress;
pub use self::rate::Rate;
pub(crate) use self::retention::Retention;
pub(crate) use self::saved::{Journal, Saved};
pub use self::timing::Timing;
pub(crate) use self::timing::{Rule, Ticks};
pub use self::unique::Unique;
