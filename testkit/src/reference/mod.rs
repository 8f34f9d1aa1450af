//! The plainest store that keeps the contract. It lives in memory, and is the model that backends
//! are compared with.

#[cfg(test)]
pub(crate) mod backend;
mod state;
#[cfg(test)]
mod store;

pub(crate) use state::State;
#[cfg(test)]
pub(crate) use store::MemoryStore;
