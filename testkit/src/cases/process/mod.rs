//! Drills with real worker processes and real signals.

mod crashes;
mod handle;
mod leases;
mod program;
mod signals;
mod timed;

pub(crate) use self::program::main_if_worker;
use super::Case;

pub(super) fn all() -> Vec<Case> {
    [crashes::CASES, leases::CASES, signals::CASES, timed::crashes::CASES, timed::signals::CASES]
        .concat()
}
