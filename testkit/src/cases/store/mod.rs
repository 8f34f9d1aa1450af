//! The store's contract, checked by calling it directly.

use super::Case;

pub(super) fn all() -> Vec<Case> {
    Vec::new()
}
