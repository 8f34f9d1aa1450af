//! What a job is, apart from any store or worker.

mod backoff;
pub(crate) mod history;
mod journal;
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
mod wait;

pub use self::backoff::Backoff;
pub use self::history::{RunEnd, RunRecord};
pub(crate) use self::journal::Journal;
pub use self::kind::Job;
pub(crate) use self::kind::encode;
pub(crate) use self::options::FollowUpSpec;
pub use self::options::JobOptions;
pub use self::place::{Due, Key};
pub(crate) use self::policy::{RunPolicy, StoredOptions};
pub use self::progress::Progress;
pub use self::rate::Rate;
pub(crate) use self::retention::Retention;
pub use self::saved::RetryFrom;
pub(crate) use self::saved::Saved;
pub use self::timing::Timing;
pub(crate) use self::timing::{Rule, Ticks};
pub use self::unique::Unique;
pub(crate) use self::wait::{Brood, Receipt, ShortOutput, StoredWait, message_name};
