//! The drills that hold a deadline. Each runs by itself.

pub(super) mod crashes;
pub(super) mod signals;
