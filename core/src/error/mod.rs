//! The errors that winddown returns, and those with which a handler or a service says how it ended.

mod any;
mod intent;
mod panic;
mod variants;

pub use self::any::BoxError;
pub(crate) use self::any::{boxed, causes, describe, describe_chain};
pub use self::intent::{CancelReason, Hold, Interrupted, Permanent, Snooze};
pub(crate) use self::intent::{Intent, Undecodable};
pub(crate) use self::panic::describe_panic;
pub use self::variants::{Error, Result};
