//! The cases in which a worker has a limited time. Each runs by itself.

pub(super) mod stop;
pub(super) mod throughput;
