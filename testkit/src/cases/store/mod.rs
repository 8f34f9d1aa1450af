//! The store's contract, checked by calling it directly.

mod claim;
mod delays;
mod enqueue;
mod fencing;
mod lease;
mod leave;
mod link;
mod model;
mod numbering;
mod prune;
mod rescue;
mod settle;
mod support;
mod suspects;
mod text;
mod wake;

use super::Case;

pub(super) fn all() -> Vec<Case> {
    [
        claim::CASES,
        delays::CASES,
        enqueue::CASES,
        fencing::CASES,
        lease::CASES,
        leave::CASES,
        link::CASES,
        model::CASES,
        numbering::CASES,
        prune::CASES,
        rescue::CASES,
        settle::CASES,
        suspects::CASES,
        text::CASES,
        wake::CASES,
    ]
    .concat()
}
