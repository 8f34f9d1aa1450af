//! Checks and cleans the text that users hand over, once for every backend.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt::{self, Display, Write};
use std::time::Duration;

use crate::{Error, Result};

const MAX_NAME_BYTES: usize = 128;
const MAX_ERROR_BYTES: usize = 2000;
const CUT: &str = " [cut]";

/// The longest duration accepted anywhere, so that no sum of times can overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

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

pub(crate) fn describe_panic(payload: &(dyn Any + Send)) -> String {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    let message = owned.or_else(|| payload.downcast_ref::<&str>().copied());
    clean(format_args!("panicked: {}", message.unwrap_or("(no message)")))
}

/// Caps text and replaces its control characters, so that storing it cannot fail.
pub(crate) fn clean(text: impl Display) -> String {
    let mut capped = Capped(String::new());
    if write!(capped, "{text}").is_err() {
        capped.0.truncate(capped.0.floor_char_boundary(MAX_ERROR_BYTES - CUT.len()));
        capped.0.push_str(CUT);
    }
    capped.0
}

/// Fails once it is full, which stops the formatting of a huge error early.
struct Capped(String);

impl Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for c in text.chars() {
            let unsafe_to_show = c.is_control() && c != '\n' && c != '\t';
            self.0.push(if unsafe_to_show { char::REPLACEMENT_CHARACTER } else { c });
            if self.0.len() > MAX_ERROR_BYTES {
                return Err(fmt::Error);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_on_a_character_and_only_once() {
        let text = clean("€".repeat(10_000));
        assert!(text.len() <= MAX_ERROR_BYTES && text.ends_with("€ [cut]"));
        assert_eq!(clean(&text), text);
    }

    #[test]
    fn control_characters_are_replaced_but_lines_stay() {
        assert_eq!(clean("a\0b\x1b[0m\n\tc"), "a\u{fffd}b\u{fffd}[0m\n\tc");
    }

    #[test]
    fn causes_are_listed_once() {
        let os = Error::os("open a.txt", std::io::Error::other("no such file"));
        let error = anyhow::Error::new(os).context("loading");
        assert_eq!(describe(error.as_ref()), "loading: could not open a.txt: no such file");
    }
}
