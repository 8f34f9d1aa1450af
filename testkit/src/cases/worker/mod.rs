//! The worker's behaviour on top of the store, within one process.

mod checkpoints;
#[cfg(unix)]
mod children;
mod failures;
mod growth;
mod input;
mod jobs;
mod outages;
mod stop;

use super::Case;

pub(super) fn all() -> Vec<Case> {
    [
        checkpoints::CASES,
        #[cfg(unix)]
        children::CASES,
        failures::CASES,
        growth::CASES,
        input::CASES,
        jobs::CASES,
        outages::CASES,
        stop::CASES,
    ]
    .concat()
}
