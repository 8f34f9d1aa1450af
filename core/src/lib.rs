//! The contract.
mod error;
mod id;
mod state;
pub mod store;
pub use error::{BoxError, Error, Result};
pub use id::JobId;
pub use state::JobState;
/// Placeholder.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;
