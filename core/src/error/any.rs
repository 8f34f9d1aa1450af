//! Errors of any type, and their chains of causes.

use std::error::Error as StdError;

use crate::text::clean;

/// Any error. Handlers and services may return whatever converts into this.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// An error and then its causes. The bound guards against a chain that loops.
pub(crate) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source()).take(64)
}

/// An error with its causes, fit to be stored and printed.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let mut text = String::new();
    for cause in causes(error).map(clean) {
        // Many errors quote their source as well as returning it.
        if !text.ends_with(&cause) {
            text.push_str(if text.is_empty() { "" } else { ": " });
            text.push_str(&cause);
        }
    }
    clean(text)
}
