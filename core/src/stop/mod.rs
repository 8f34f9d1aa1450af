//! The phases of a stop, their limits, and the account that a stop gives of itself.

mod cause;
mod machine;
mod phase;
mod policy;
mod report;
mod state;

pub use self::cause::{Signal, StopCause};
pub(crate) use self::machine::Event;
pub use self::phase::Phase;
pub use self::policy::StopPolicy;
pub(crate) use self::report::Unflushed;
pub use self::report::{Fate, JobReport, ServiceReport, StopReport};
pub(crate) use self::state::StopState;
