//! The plainest store that keeps the contract. It lives in memory, and is the model that backends
//! are compared with. Each call does all the unblocking that it sets off.

mod actions;
mod admission;
#[cfg(test)]
pub(crate) mod backend;
mod check;
#[cfg(test)]
mod clock;
mod ending;
mod exchange;
mod keys;
mod mail;
mod queues;
mod reading;
mod reports;
mod schedules;
mod state;
mod store;
mod tenants;
mod throughput;
mod turns;
mod unique;
mod workers;

#[cfg(feature = "conformance")]
pub(crate) use state::State;
pub(crate) use store::MemoryStore;
