//! The worker's behaviour on top of the store, within one process.

mod ahead;
mod batches;
mod blame;
mod blocking;
mod checkpoints;
#[cfg(unix)]
mod children;
mod damage;
mod done;
mod failures;
mod gathering;
mod growth;
mod hooks;
mod input;
mod jobs;
mod lateness;
mod limits;
mod links;
mod management;
mod outages;
mod periodic;
mod retrying;
mod stale;
mod stop;
mod tenants;
mod timed;
mod unique;
mod why;

use super::Case;

pub(super) fn all() -> Vec<Case> {
    [
        ahead::CASES,
        batches::CASES,
        blame::CASES,
        blocking::CASES,
        checkpoints::CASES,
        #[cfg(unix)]
        children::CASES,
        damage::CASES,
        done::CASES,
        failures::CASES,
        gathering::CASES,
        growth::CASES,
        hooks::CASES,
        input::CASES,
        jobs::CASES,
        lateness::CASES,
        limits::CASES,
        links::CASES,
        management::CASES,
        outages::CASES,
        periodic::CASES,
        retrying::CASES,
        stale::CASES,
        stop::CASES,
        tenants::CASES,
        timed::stop::CASES,
        timed::throughput::CASES,
        unique::CASES,
        why::CASES,
    ]
    .concat()
}
