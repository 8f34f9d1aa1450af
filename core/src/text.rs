//! Makes text safe to store and to print.

use std::fmt::{self, Display, Write};

const MAX_ERROR_BYTES: usize = 2000;
const CUT: &str = " [cut]";
const MASK: &str = "***";

/// Caps text, replaces its control characters and masks its passwords, so that it is safe to store.
pub(crate) fn clean(text: impl Display) -> String {
    let mut capped = Capped(String::new());
    let whole = write!(capped, "{text}").is_ok();
    let mut text = mask_passwords(&capped.0);
    if !whole || text.len() > MAX_ERROR_BYTES {
        text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES - CUT.len()));
        text.push_str(CUT);
    }
    text
}

/// Masks the password of each URL, whether it comes before the host or is a parameter.
fn mask_passwords(text: &str) -> String {
    let mut parts = text.split("://");
    let mut masked = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (mut url, after) = part.split_at(part.find(ends_url).unwrap_or(part.len()));
        masked.push_str("://");
        if let Some((user, host)) = around_password(url) {
            masked.extend([user, ":", MASK, "@"]);
            url = host;
        }
        for parameter in url.split_inclusive('&') {
            match parameter.split_once('=').filter(|(name, _)| name.ends_with("password")) {
                Some((name, value)) => {
                    masked.extend([name, "=", MASK, value.trim_start_matches(|c| c != '&')]);
                }
                None => masked.push_str(parameter),
            }
        }
        masked.push_str(after);
    }
    masked
}

/// What comes before and after the password, in a URL without its scheme. A URL parser would not do,
/// since errors often quote a URL because its password has a character that makes it malformed.
fn around_password(url: &str) -> Option<(&str, &str)> {
    let authority = url.split(['/', '?']).next()?;
    let is_port = |text: &str| text.parse::<u16>().is_ok() || text.ends_with(']');
    let malformed = authority.rsplit_once(':').is_some_and(|(_, port)| !is_port(port));
    let at = authority.rfind('@').or_else(|| url.rfind('@').filter(|_| malformed))?;
    Some((url[..at].split_once(':')?.0, &url[at + 1..]))
}

fn ends_url(c: char) -> bool {
    c.is_whitespace() || c == '"'
}

/// Fails once it is full, which stops the formatting of a huge error early. It takes more than is
/// kept, so that a URL at the cut is still known for one.
struct Capped(String);

impl Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for c in text.chars() {
            let unsafe_to_show = c.is_control() && c != '\n' && c != '\t';
            self.0.push(if unsafe_to_show { char::REPLACEMENT_CHARACTER } else { c });
            if self.0.len() > 2 * MAX_ERROR_BYTES {
                return Err(fmt::Error);
            }
        }
        Ok(())
    }
}

/// The words for a stored part that does not decode.
pub(crate) fn unreadable(part: &str, error: impl std::fmt::Display) -> String {
    clean(format_args!("its {part} cannot be read: {error}"))
}

/// A tenant's name as users see it. The store has the empty name for none.
pub(crate) fn named(tenant: &str) -> Option<&str> {
    (!tenant.is_empty()).then_some(tenant)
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
    fn only_the_passwords_of_urls_are_masked() {
        for (text, masked) in [
            ("U=redis://:s3@cret@h:1/0\nok", "U=redis://:***@h:1/0\nok"),
            (r#"["a://u:x@h","b://u:y@h"]"#, r#"["a://u:***@h","b://u:***@h"]"#),
            ("a://u:x@h,a://p/?to=b://:y@h", "a://u:***@h,a://p/?to=b://:***@h"),
            ("bad pg://u:x/y?z@h/db", "bad pg://u:***@h/db"),
            ("pg://h?password=x&a=b&sslpassword=y z", "pg://h?password=***&a=b&sslpassword=*** z"),
        ] {
            assert_eq!(clean(text), masked);
        }
        let plain = "https://me@h:80/a:b@c?d=e http://h:80/@a http://[::1]/@a wrong password=x at 12:00 for a@b";
        assert_eq!(clean(plain), plain);
        let at_the_cut = format!("{} pg://u:{}@h", "-".repeat(1975), "x".repeat(99));
        assert!(!clean(at_the_cut).contains('x'));
    }
}
