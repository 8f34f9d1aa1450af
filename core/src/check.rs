//! Checks the names and durations that users hand over, once for every backend.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::time::FOREVER;

const MAX_NAME_BYTES: usize = 128;

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    let fault = match name.len() {
        0 => "is empty".to_owned(),
        length if length > MAX_NAME_BYTES => format!("is {length} bytes long"),
        _ if name.contains(char::is_control) => format!("{name:?} has a control character"),
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!(
        "the {what} {fault}; use 1 to {MAX_NAME_BYTES} bytes with no control characters"
    )))
}

/// Refuses a duration below `least` or above [`FOREVER`].
pub(crate) fn check_duration(what: &str, duration: Duration, least: Duration) -> Result<()> {
    if (least..=FOREVER).contains(&duration) {
        return Ok(());
    }
    Err(Error::Invalid(format!("{what} is {duration:?}; use from {least:?} to 100 years")))
}
